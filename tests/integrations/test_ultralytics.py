import copy
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
import yaml
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import C3K2, FCM, DyT2d
from rsdet_blocks.integrations import ultralytics as integration
from tests.helpers import assert_same_state, redraw
from tests.reference.datasets import write_yolo

TRAINING = {"epochs": 1, "imgsz": 64, "batch": 4, "workers": 0, "plots": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def _registered(yolo_class, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    integration.register()
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)  # the host sets its own


def parse(*rows, depth=1.0, width=1.0):
    from ultralytics.nn import tasks

    plan = {"nc": 2, "scales": {"n": [depth, width, 512]}, "scale": "n", "head": []}
    return tasks.parse_model(plan | {"backbone": [[-1, 1, "Conv", [64, 3]], *rows]}, 3, False)[0]


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


@pytest.mark.parametrize("name", sorted(integration._BLOCKS))
def test_widths_and_repeats_scale_like_the_hosts(name):
    arguments = [] if "DyT" in name else [1024]
    layers = parse([-1, 4, name, arguments], [-1, 1, "Conv", [32]], depth=0.5, width=0.25)
    assert layers[:2](torch.zeros(2, 3, 16, 16)).shape[1] == (16 if "DyT" in name else 128)
    assert layers(torch.zeros(2, 3, 16, 16)).shape[1] == 8
    assert len(layers[1].bottlenecks if name == "C3K2" else layers[1]) == 2


def test_options_and_an_unstated_width():
    layers = parse([-1, 1, "FCM", [{"split_ratio": 0.5}]], [0, 1, "DyT", [64]])
    assert (type(layers[1]), layers[1].split_sizes, layers[1].out_channels) == (FCM, [32, 32], 64)
    assert (type(layers[2]), layers[2].f) == (DyT2d, 0)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([-1, 1, "FCM", [64, 0.5]], "row 1 must look like"),
        ([[-1, 0], 1, "FCM", [64]], "one input"),
        ([-1, 1, "FCM", [64, {"ratio": 0.5}]], "row 1, FCM: .*'ratio'"),
        ([0, 1, "FCM", []], "must state its width"),
        ([-1, 1, "DyT", [128]], "from 64 to 128"),
    ],
)
def test_a_wrong_row_is_named(row, message):
    with pytest.raises(ValueError, match=message):
        parse(row)


@pytest.mark.parametrize("name", ["orsso", "multiscale"])
def test_the_examples_build_at_every_scale(yolo_class, name):
    from ultralytics.nn import tasks

    sizes = []
    for scale in integration.SCALES:
        with torch.device("meta"):
            plan = tasks.yaml_model_load(integration.example(name, scale))
            layers, outputs = tasks.parse_model(plan, 3, False)[0], []
            x = torch.zeros(2, 3, 64, 64)
            for layer in layers[:-1]:
                outputs.append(x := layer(x if layer.f == -1 else [outputs[i] for i in layer.f]))
        sizes.append(sum(parameter.numel() for parameter in layers.parameters()))
    assert sizes == sorted(set(sizes))
    assert yolo_class(integration.example(name)).model.stride[-1] == 32


def test_an_edited_example_is_kept():
    Path(integration.example()).write_text("mine")
    assert Path(integration.example()).read_text() == "mine"


def test_registering_is_repeatable_and_leaves_stock_models_alone(yolo_class, monkeypatch):
    from ultralytics.nn import tasks

    integration.register()
    original = tasks.parse_model.__wrapped__
    assert not hasattr(original, "__wrapped__")
    models = []
    for parser in (tasks.parse_model, original):
        monkeypatch.setattr(tasks, "parse_model", parser)
        torch.manual_seed(0)
        models.append(yolo_class("yolo11n.yaml").model)
    assert repr(models[0]) == repr(models[1])
    assert_same_state(*(model.state_dict() for model in models))


@pytest.mark.parametrize("version", ["8.2.100", "9.0.0"])
def test_an_unsupported_host_is_refused(version, monkeypatch):
    monkeypatch.setattr("ultralytics.__version__", version)
    monkeypatch.setattr("ultralytics.nn.tasks.parse_model", lambda *_: None)
    with pytest.raises(RuntimeError, match=f"ultralytics {version}.*'ultralytics>=8.4,<9.0'"):
        integration.register()


def test_the_hosts_fuse_and_export(yolo_class):
    model, images = yolo_class(integration.example()), torch.rand(3, 3, 64, 96)
    with torch.no_grad():
        expected = redraw(model.model).eval()(images)[0]
    path = model.export(format="onnx", dynamic=True, simplify=False, imgsz=64)
    (exported,) = onnxruntime.InferenceSession(path).run(None, {"images": images.numpy()})
    assert_close(torch.from_numpy(exported), expected, rtol=1e-3, atol=1e-3)

    model.fuse()
    assert not any(isinstance(part, nn.BatchNorm2d) for part in model.model.modules())
    assert_close(model.model(images)[0], expected, rtol=1e-3, atol=1e-3)


def test_a_launched_worker_trains_and_a_new_process_reloads(yolo_class, tmp_path):
    """Neither child calls `register` itself."""
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.utils import dist, torch_utils

    settings = TRAINING | {"data": str(write_yolo(tmp_path / "data")), "project": str(tmp_path)}
    trainer = DetectionTrainer(
        overrides=settings | {"model": integration.example(), "exist_ok": True}
    )
    torch_utils.unset_deterministic()  # the trainer turned it on for the whole process
    subprocess.run([sys.executable, dist.generate_ddp_file(trainer)], check=True)
    run_python(
        "import sys; from ultralytics import YOLO\n"
        "model = YOLO(sys.argv[1])\n"
        "assert type(model.model.model[2]).__name__ == 'FCM'\n"
        f"model.train(**{settings}); model.val(project=sys.argv[2], plots=False)",
        trainer.last,
        tmp_path,
    )


def test_pretrained_rows_are_found_after_an_insertion(yolo_class):
    stock = yolo_class("yolo11n.yaml")
    redraw(stock.model)
    stock.save("stock.pt")
    plan = copy.deepcopy(stock.model.yaml)
    plan["backbone"][2][2:] = ["C3K2", [256]]
    plan["backbone"].insert(3, [-1, 1, "FCM", []])
    for row in plan["head"]:
        if isinstance(row[0], list):
            row[0] = [source + (source > 0) for source in row[0]]
    Path("yolo11n-mine.yaml").write_text(yaml.safe_dump(plan | {"nc": 3}))

    model = yolo_class("yolo11n-mine.yaml")
    unfilled = integration.load_weights(model, "stock.pt")
    assert list(unfilled) == ["2 C3K2", "3 FCM", "24 Detect"]
    assert "another shape" in unfilled["24 Detect"]
    assert isinstance(model.model.model[2], C3K2)
    saved = yolo_class("stock.pt").model.model
    for row in (0, 1, *range(3, 23)):
        assert_same_state(model.model.model[row + (row > 2)].state_dict(), saved[row].state_dict())
    assert model.ckpt  # without which the host would train from new weights
