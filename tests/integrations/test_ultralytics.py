import copy
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import onnxruntime
import pytest
import torch
import yaml
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import (
    C3K2,
    FCM,
    LSK,
    DyT,
    DyT2d,
    insert,
    replace_layernorm,
    speed_up_training,
    use_kernels,
)
from rsdet_blocks.catalog import takes_output_width
from rsdet_blocks.conv import Conv2d
from rsdet_blocks.integrations import ultralytics as integration
from rsdet_blocks.integrations.ultralytics import host
from rsdet_blocks.integrations.ultralytics.names import BLOCKS, OURS
from rsdet_blocks.integrations.ultralytics.rows import RowMark
from tests.helpers import assert_same_state, parameter_count, redraw
from tests.integrations import own_blocks
from tests.reference.datasets import write_yolo

TRAINING = {"epochs": 1, "imgsz": 64, "batch": 4, "workers": 0, "plots": False, "device": "cpu"}


@pytest.fixture(autouse=True)
def _registered(yolo_class, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    integration.register()
    threads = torch.get_num_threads()
    with mock.patch.dict(BLOCKS):  # which forgets a test's own blocks
        yield
    torch.set_num_threads(threads)  # the host sets its own


def parse(*rows, depth=1.0, width=1.0):
    from ultralytics.nn import tasks

    plan = {"nc": 2, "scales": {"n": [depth, width, 512]}, "scale": "n", "head": []}
    return tasks.parse_model(plan | {"backbone": [[-1, 1, "Conv", [64, 3]], *rows]}, 3, False)[0]


def run_python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


@pytest.mark.parametrize("name", sorted(OURS))
def test_widths_and_repeats_scale_like_the_hosts(name):
    arguments = [1024] if takes_output_width(OURS[name]) else []
    layers = parse([-1, 4, name, arguments], [-1, 1, "Conv", [32]], depth=0.5, width=0.25)
    assert layers[:2](torch.zeros(2, 3, 16, 16)).shape[1] == (128 if arguments else 16)
    assert layers(torch.zeros(2, 3, 16, 16)).shape[1] == 8
    assert len(layers[1].bottlenecks if name == "C3K2" else layers[1]) == 2


def test_ones_own_block_and_one_of_timms_scale_in_the_same_way():
    from timm.layers.cbam import CbamModule

    integration.register(own_blocks.Widening, CbamModule)
    rows = [-1, 4, "Widening", [1024, {"kernel_size": 3}]], [-1, 1, "CbamModule", []]
    layers = parse(*rows, [-1, 1, "Conv", [32]], depth=0.5, width=0.25)
    assert [tuple(block.conv.weight.shape) for block in layers[1]] == [
        (128, 16, 3, 3),
        (128, 128, 3, 3),
    ]
    assert layers(torch.zeros(2, 3, 16, 16)).shape[1] == 8
    assert type(layers[2]) is CbamModule


def test_a_block_that_would_not_work_is_refused():
    with pytest.raises(ValueError, match="Conv is the name of another block"):
        integration.register(own_blocks.Conv)
    with pytest.raises(TypeError, match="class at the top level of a module"):
        integration.register(lambda channels: FCM(channels))
    integration.register(own_blocks.Doubling)
    with pytest.raises(ValueError, match=r"row 1, Doubling: .* 64 channels, and gives \(1, 128"):
        parse([-1, 1, "Doubling", []])


def test_options_and_an_unstated_width():
    layers = parse([-1, 1, "FCM", [{"split_ratio": 0.5}]], [0, 1, "DyT", [64]])
    assert (type(layers[1]), layers[1].split_sizes, layers[1].out_channels) == (FCM, [32, 32], 64)
    assert (type(layers[2]), layers[2].f) == (DyT2d, 0)


def test_an_unstated_width_is_that_of_the_row_that_is_read():
    layers = parse([-1, 1, "Conv", [32]], [0, 1, "DyT", []], [-1, 1, "Conv", [16]])
    assert (len(layers), layers[2].num_features, layers[3].conv.in_channels) == (4, 64, 64)


def stock_plan(name, **renamed):
    from ultralytics.nn import tasks

    plan = tasks.yaml_model_load(f"{name}.yaml")
    for row in plan["backbone"] + plan["head"]:
        row[2:] = [renamed[row[2]], row[3][:1]] if row[2] in renamed else row[2:]
    return plan


def built(plan):
    from ultralytics.nn import tasks

    with torch.device("meta"):
        return tasks.parse_model(copy.deepcopy(plan), 3, False)


def test_c3k2_leaves_a_model_its_head():
    def head(plan):
        layers, saved = built(plan)
        return parameter_count(layers[-1]), layers[-1].i, layers[-1].f, saved

    swapped, older = stock_plan("yolo11n", C3k2="C3K2"), stock_plan("yolov8n")
    assert head(swapped) == head(stock_plan("yolo11n"))
    assert head(swapped | {"legacy_head": True})[0] == head(older)[0] != head(swapped)[0]
    older["backbone"][2][2:] = ["C3K2", [128]]
    assert head(older) == head(stock_plan("yolov8n"))
    with pytest.raises(ValueError, match="legacy_head must be true or false"):
        built(swapped | {"legacy_head": "no"})


def small_model(*rows, **keys):
    from ultralytics.nn import tasks

    backbone = [[-1, 1, "Conv", [16, 3, 2]], *rows]
    plan = {"nc": 2, "backbone": backbone, "head": [[[len(rows)], 1, "Detect", ["nc"]]]}
    return tasks.DetectionModel(plan | keys, verbose=False)


def decays(model, optimizer="SGD"):
    from ultralytics.engine.trainer import BaseTrainer

    groups = BaseTrainer.build_optimizer(None, model, optimizer, decay=0.5).param_groups
    assert sum(len(group["params"]) for group in groups) == len(list(model.parameters()))
    return {p: group["weight_decay"] for group in groups for p in group["params"]}


def test_dyt_is_spared_weight_decay_as_norms_are():
    model = small_model([-1, 1, "DyT", []])
    decay = decays(model)
    assert [decay[p] for p in model.model[1].parameters()] == [0, 0, 0]
    assert decay[model.model[0].conv.weight] == 0.5


@pytest.mark.parametrize("release", ["0.1", "now"])
def test_a_checkpoint_is_rebuilt_for_training_as_it_was(release, monkeypatch):
    old = {"legacy_head": True} if release == "0.1" else {}
    model = small_model([-1, 1, "C3K2", [16]], [-1, 1, "DyT", []], **old)
    with monkeypatch.context() as patch:
        if old:
            del model.yaml["legacy_head"]
            patch.setattr(RowMark, "__reduce__", lambda _: (integration.restore_mark, ()))
        stored = pickle.dumps(model)
    rebuilt = type(model)(pickle.loads(stored).yaml, verbose=False)
    rebuilt.load_state_dict(model.state_dict())
    assert decays(rebuilt)[rebuilt.model[2].alpha] == (0.5 if old else 0)


def test_the_summary_counts_cond_conv():
    from ultralytics.utils.torch_utils import get_flops

    static = get_flops(small_model([-1, 1, "Conv", [64, 3, 2]], [-1, 1, "Conv", [256, 3, 2]]))
    model = small_model(*([-1, 1, "CondConvDownsample", [width]] for width in (64, 256)))
    assert static > 0
    assert get_flops(model) == pytest.approx(static, rel=0.01)
    assert get_flops(model.fuse(verbose=False)) == pytest.approx(static, rel=0.02)


def test_the_yolo_command_knows_our_blocks():
    arguments = f"detect export model={integration.example()} format=torchscript imgsz=32"
    subprocess.run([sys.executable, "-m", integration.__name__, *arguments.split()], check=True)
    assert "original_name=FCM" in str(torch.jit.load("yolo1n-orsso.torchscript"))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([-1, 1, "FCM", [64, 0.5]], "row 1 must look like"),
        ([[-1, 0], 1, "FCM", [64]], "one input"),
        ([-1, 1, "FCM", [64, {"ratio": 0.5}]], "row 1, FCM: .*'ratio'"),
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
    with pytest.raises(RuntimeError, match=f"ultralytics {version}.*'ultralytics>=8.3,<9.0'"):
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
    """Neither child calls `register` itself. One block is defined in the user's script."""
    from ultralytics.models.yolo.detect import DetectionTrainer
    from ultralytics.utils import dist, torch_utils

    script = "import torch\nclass Mine(torch.nn.PReLU): pass\n"
    exec(script, defined := {"__name__": "__main__"})
    integration.register(defined["Mine"])
    plan = Path(integration.example())
    plan.write_text(plan.read_text().replace("1, FCM, [512]", "1, Mine, []"))
    settings = TRAINING | {"data": str(write_yolo(tmp_path / "data")), "project": str(tmp_path)}
    trainer = DetectionTrainer(
        overrides=settings | {"model": integration.example(), "exist_ok": True}
    )
    torch_utils.unset_deterministic()  # the trainer turned it on for the whole process
    subprocess.run([sys.executable, dist.generate_ddp_file(trainer)], check=True)
    run_python(
        f"{script}import sys; from ultralytics import YOLO\n"
        "model = YOLO(sys.argv[1])\n"
        "assert type(model.model.model[2]).__name__ == 'FCM'\n"
        f"model.train(**{settings}); assert type(model.model.model[12]) is Mine\n"
        "model.val(project=sys.argv[2], plots=False)",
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


@pytest.fixture
def trained(yolo_class):
    stock = yolo_class("yolo11n.yaml")
    redraw(stock.model)
    stock.save("trained.pt")
    return yolo_class("trained.pt").model.eval()


def neck_maps(model, images):
    seen = []
    with model.model[-1].register_forward_pre_hook(lambda _, maps: seen.extend(maps[0])):
        model.eval()(images)
    return seen


def test_added_blocks_keep_the_outputs_and_learn(yolo_class, trained):
    added = integration.add_blocks("trained.pt", "new.pt")
    assert list(added.values()) == ["EUCB", "FCM"] * 2 + ["CondConvDownsample"] * 2
    loaded, images = yolo_class("new.pt").model, torch.rand(2, 3, 64, 96)
    model = type(loaded)(loaded.yaml, verbose=False)  # as training rebuilds it
    model.load(loaded, verbose=False)
    for version in (loaded, model):
        assert_close(neck_maps(version, images), neck_maps(trained, images), rtol=1e-4, atol=1e-4)

    new = [parameter for row in added for parameter in model.model[row].parameters()]
    optimizer = torch.optim.AdamW(new, 1e-3)
    for _ in range(2):
        optimizer.zero_grad()
        sum(x.sin().sum() for x in neck_maps(model, images)).backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in new)

    integration.add_blocks("trained.pt", "fresh.pt", residual=False)
    fresh = neck_maps(yolo_class("fresh.pt").model, images)
    assert not torch.allclose(fresh[0], neck_maps(trained, images)[0], atol=0.1)
    with pytest.raises(FileExistsError, match="give another name"):
        integration.add_blocks("trained.pt", "trained.pt")
    with pytest.raises(ValueError, match="no place for the chosen blocks"):
        integration.add_blocks("new.pt", "twice.pt")


def test_a_dynamic_row_starts_as_the_conv_that_it_replaces(yolo_class, trained):
    plan = copy.deepcopy(trained.yaml)
    plan["backbone"][3][2:] = ["CondConvDownsample", [256, {"num_experts": 3}]]
    plan["backbone"][5][2:] = ["CondConvDownsample", [512, {"factorized": True}]]
    Path("yolo11n-mine.yaml").write_text(yaml.safe_dump(plan))
    model, images = yolo_class("yolo11n-mine.yaml"), torch.rand(2, 3, 64, 64)
    assert integration.load_weights(model, "trained.pt") == {}
    assert_close(neck_maps(model.model, images), neck_maps(trained, images), rtol=1e-4, atol=1e-4)


@pytest.fixture
def train(tmp_path):
    from ultralytics.utils.torch_utils import unset_deterministic

    data = str(write_yolo(tmp_path / "data"))
    yield lambda model, **more: model.train(**TRAINING, data=data, project=str(tmp_path), **more)
    unset_deterministic()


def test_dyt_survives_the_training_of_an_rtdetr(train):
    from ultralytics import RTDETR

    rows = [[-1, 1, "Conv", [16, 3, 4]], [-1, 1, "AIFI", [16, 2]]]
    head = [[[1], 1, "RTDETRDecoder", ["nc", 16, 10, 2, 2, 1, 16]]]
    Path("tiny.yaml").write_text(yaml.safe_dump({"nc": 2, "backbone": rows, "head": head}))
    model = RTDETR("tiny.yaml")
    names = replace_layernorm(model.model)
    train(model)
    assert len(names) == 6
    assert [name for name, part in model.model.named_modules() if type(part) is DyT] == names
    assert decays(model.model.requires_grad_())[model.model.model[1].norm1.alpha] == 0


def test_an_inserted_block_survives_training_fusing_and_rebuilding(yolo_class, train):
    rows = [[-1, 1, "Conv", [16, 3, 2]], [-1, 2, "Conv", [16, 3, 2]], [-1, 1, "FCM", []]]
    plan = {"nc": 2, "backbone": rows, "head": [[[2], 1, "Detect", ["nc"]]]}
    Path("tiny.yaml").write_text(yaml.safe_dump(plan))
    yolo_class("tiny.yaml").save("tiny.pt")
    model, images = yolo_class("tiny.pt"), torch.rand(1, 3, 64, 64)
    insert(model.model, FCM, after="model.0", example=images)
    nn.init.constant_(insert(model.model, LSK, after="model.1", example=images).near.bias, 3)
    use_kernels(speed_up_training(model.model))
    with pytest.raises(ValueError, match="resume reads the checkpoint again"):
        train(model, resume=True)
    train(model, optimizer="AdamW", nbs=4, warmup_epochs=0)

    first, second, third, _ = model.model.model
    assert first.inserted.gain.weight.any()
    assert_close(second.inserted.block.near.bias, torch.full([16], 3.0), rtol=0, atol=0.1)
    assert (type(first.conv), third.uses_kernel) == (Conv2d, True)
    rebuilt = type(model.model)(yaml.safe_load(yaml.safe_dump(model.model.yaml)), verbose=False)
    rebuilt.load_state_dict(redraw(model.model).state_dict())
    assert_close(
        model.model.fuse(verbose=False)(images)[0], rebuilt.eval()(images)[0], rtol=1e-3, atol=1e-3
    )


def test_insert_names_the_way_that_works(yolo_class):
    model, images = small_model(), torch.rand(1, 3, 64, 64)
    with pytest.raises(ValueError, match=r"'model\.0\.conv' can't take a block.*: model\.0$"):
        insert(model, FCM, after="model.0.conv", example=images)
    with pytest.raises(TypeError, match="write a subclass"):
        insert(model, lambda channels: FCM(channels), after="model.0", example=images)
    with pytest.raises(ValueError, match=r"the network itself, model\.model"):
        insert(yolo_class("yolo11n.yaml"), FCM, after="model.model.0", example=images)


def test_workers_that_would_read_the_old_file_are_refused(yolo_class):
    """As those of 8.3 do, whose launcher writes a script and nothing beside it."""
    model = yolo_class("yolo11n.yaml")
    insert(model.model, FCM, after="model.4", example=torch.rand(1, 3, 64, 64))
    model.save("changed.pt")
    Path("worker.py").touch()
    trainer = SimpleNamespace(
        model=yolo_class("changed.pt").model, args=SimpleNamespace(model="changed.pt")
    )
    host._write_worker_script(lambda _: "worker.py", trainer)
    trainer.args.model = "yolo11n.yaml"
    with pytest.raises(ValueError, match=r"call model\.save"):
        host._write_worker_script(lambda _: "worker.py", trainer)
