import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import onnx
import pytest
import torch

from rsdet_blocks import fuse
from rsdet_reference import Detector, InputError, build_model, export
from rsdet_reference.cli import app, run
from rsdet_reference.exporting import exporter
from rsdet_reference.exporting.graphs import to_onnx
from rsdet_reference.files import writing
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models.weights import ModelCard, save_weights
from tests.helpers import redraw
from tests.reference.datasets import write_coco, write_nwpu
from tests.test_docs import EXPORT, code_blocks


@pytest.fixture(
    scope="module", params=["orsso-detr-nano", "i-yolo-v5", "aerial-detr", "aerial-detr-light"]
)
def drawn(request, tmp_path_factory):
    """Weights whose outputs depend strongly on the image, so that a wrong graph shows."""
    options = {"overlap_hint": True, "factorized": False} if "detr" in request.param else {}
    options |= {"oriented": True} if request.param == "aerial-detr" else {}
    model = redraw(build_model(request.param, 3, **options))
    card = ModelCard(
        request.param, vars(model.config), ["a", "b<&", "港"], [3, 4, 9], 96, "", False
    )
    card = replace(card, threshold=0.625, scale=Scale(70))
    save_weights(path := tmp_path_factory.mktemp("drawn") / "model.safetensors", model, card)
    return path


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_an_exported_file_stands_alone(drawn, format, tmp_path):
    """`export` compares its outputs with PyTorch's itself."""
    report = export(drawn, tmp_path / "out", format=format)
    exported = Detector.load(tmp_path / "out")
    assert (exported.class_names, exported.card.class_ids) == (["a", "b<&", "港"], [3, 4, 9])
    assert (exported.threshold, exported.card.scale.tile) == (0.625, 70)
    assert exported.model.propose(torch.rand(8, 3, 96, 96))[0].shape[0] == 8
    with pytest.raises(InputError, match="only with --size 96"):
        Detector.load(report["path"], size=128)

    if format == "onnx":
        run_time = {"images"}
        for node in onnx.load(report["path"]).graph.node:
            assert node.op_type != "Conv" or node.input[1] not in run_time
            run_time |= set(node.output) if run_time & set(node.input) else set()
    else:
        assert sys.modules["openvino_telemetry"] is None


def test_the_guides_plain_onnx_runtime_example_matches_predict(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained[0].parent, "runs/small")
    image = write_nwpu(tmp_path / "datasets/nwpu-vhr-10") / "positive image set/005.jpg"
    (_, commands), (_, code) = code_blocks(EXPORT)
    first, second = (shlex.split(line, comments=True)[1:] for line in commands.splitlines())
    assert run(first) == 0
    app.parse_args(second, exit_on_error=False)
    exec(code, example := {})
    expected = Detector.load("runs/small").predict(image)
    order = (-example["scores"][example["rows"], example["labels"]]).argsort()
    assert example["labels"][order].tolist() == expected.labels.tolist() != []
    assert example["boxes"][order] == pytest.approx(expected.boxes.numpy(), abs=0.1)


def test_a_wrong_graph_is_refused_and_replaces_nothing(weights, tmp_path, monkeypatch):
    def broken(model, size):
        return to_onnx(redraw(build_model("orsso-detr-nano", 3)).eval(), size)

    to_onnx, out = exporter.to_onnx, tmp_path / "a.onnx"
    monkeypatch.setattr(exporter, "to_onnx", broken)
    with writing(out) as partial:
        partial.write_text("an earlier export")
    with pytest.raises(InputError, match="differs from PyTorch's"):
        export(weights, out)
    assert [path.read_text() for path in tmp_path.glob("*.onnx*")] == ["an earlier export"]
    out.write_text("simplified by another tool")
    with pytest.raises(InputError, match=r"a\.onnx was edited"):
        export(weights, out)


@pytest.mark.parametrize("order", [1, -1], ids=["lost", "invented"])
def test_one_confident_box_that_differs_fails_the_check(order):
    boxes, scores = torch.rand(3, 300, 4), torch.rand(3, 300, 1) / 100
    with_an_object = scores.index_fill(1, torch.tensor(0), 0.9)
    sides = [
        SimpleNamespace(propose=lambda x, s=s: (boxes[: len(x)], s[: len(x)]))
        for s in (with_an_object, scores)
    ]
    with pytest.raises(InputError, match="differs from PyTorch's"):
        exporter._check_outputs(*sides[::order], [torch.zeros(3, 8, 8)])


@pytest.mark.parametrize("name", ["a.onnx", "a.xml"])
def test_int8_is_quantized_and_never_checked_on_test_images(weights, coco, name, tmp_path, capsys):
    assert run(f"export {weights} --int8 --data {coco} --out {tmp_path / name} --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["split"] == "train"
    kinds = (tmp_path / name).read_bytes()
    assert b"QuantizeLinear" in kinds or b"FakeQuantize" in kinds


def test_a_graph_with_free_sides_pads_nothing_in_its_encoder():
    """A padding between the levels costs 5 AP in OpenVINO's int8."""
    graph = to_onnx(fuse(build_model("aerial-detr-light", 1).eval()), 64).graph
    kinds = {node.op_type for node in graph.node if "/encoder/" in node.name}
    assert kinds & {"Concat", "Pad"} == {"Concat"}


def test_int8_that_loses_too_much_is_refused(weights, tmp_path_factory, tmp_path, monkeypatch):
    unseen = write_coco(tmp_path_factory.mktemp("site"), all=range(50, 53))  # without a split
    scores = iter([0.5, 0.489])
    monkeypatch.setattr(exporter, "average_precisions", lambda *_: {"AP": next(scores)})
    monkeypatch.setattr("rsdet_reference.exporting.graphs.quantized", lambda graph, _: graph)
    with pytest.raises(InputError, match=r"from 50\.0 to 48\.9"):
        export(weights, tmp_path / "a.onnx", int8=True, data=unseen)
    assert not list(tmp_path.iterdir())


def test_onnx_runtime_finds_its_telemetry_off_when_it_is_imported():
    script = (
        "import os, sys, rsdet_reference; print('onnxruntime' in sys.modules, os.environ[NAME])"
    )
    clean = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", script.replace("NAME", "'ORT_DISABLE_TELEMETRY'")]
    assert subprocess.check_output(command, env=clean).split() == [b"False", b"1"]


def test_mistakes_are_named(weights, tmp_path):
    with pytest.raises(InputError, match="--data"):
        export(weights, int8=True)
    with pytest.raises(InputError, match=r"end in \.onnx"):
        export(weights, weights)
    for name in ("a.onnx", "a.xml"):
        (tmp_path / name).write_text("<annotation/>")
        with pytest.raises(InputError, match=f"{name} is damaged, or not from rsdet export"):
            Detector.load(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does OpenVINO set a signal stack")
def test_a_signal_is_harmless_after_two_openvino_models_are_dropped():
    script = """
import signal
from rsdet_reference.inference.exported import compile_openvino, import_runtime
ops = import_runtime("openvino.opset13")
inputs = [ops.parameter([1, 4]) for _ in range(2)]
Model = import_runtime("openvino").Model
first, second = [compile_openvino(Model(ops.relu(x), [x])) for x in inputs]
del first, second
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.raise_signal(signal.SIGUSR1)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
