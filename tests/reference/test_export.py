import json
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from torch.testing import assert_close

from rsdet_reference import Detector, InputError, build_model, evaluate, export
from rsdet_reference.cli import run
from rsdet_reference.exporting import exporter
from rsdet_reference.models.weights import ModelCard, save_weights
from tests.helpers import redraw
from tests.reference.datasets import write_coco

IMAGE = np.random.default_rng(0).integers(256, size=(50, 90, 3), dtype=np.uint8)


@pytest.fixture(scope="module", params=["orsso-detr-nano", "i-yolo-v5"])
def drawn(request, tmp_path_factory):
    """Weights whose outputs depend strongly on the image, so that a wrong graph shows."""
    options = {"overlap_hint": True, "factorized": False} if "detr" in request.param else {}
    model = redraw(build_model(request.param, 3, **options))
    card = ModelCard(
        request.param, vars(model.config), ["a", "b<&", "港"], [3, 4, 9], 96, "", False
    )
    save_weights(path := tmp_path_factory.mktemp("drawn") / "model.safetensors", model, card)
    return path


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_an_exported_file_predicts_alike_and_alone(drawn, format, tmp_path):
    report = export(drawn, tmp_path / "out", format=format)
    assert report["difference"] < 1e-3
    exported, original = Detector.load(tmp_path / "out"), Detector.load(drawn, device="cpu")
    assert (exported.class_names, exported.card.class_ids) == (["a", "b<&", "港"], [3, 4, 9])
    found, expected = (
        detector.predict(IMAGE, 0).select(slice(5)) for detector in (exported, original)
    )
    assert_close(found, expected, rtol=1e-3, atol=0.01)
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


def test_a_wrong_graph_is_refused_and_replaces_nothing(weights, tmp_path, monkeypatch):
    def broken(model, size):
        return to_onnx(redraw(build_model("orsso-detr-nano", 3)).eval(), size)

    to_onnx, out = exporter.to_onnx, tmp_path / "a.onnx"
    monkeypatch.setattr(exporter, "to_onnx", broken)
    out.write_text("an earlier export")
    with pytest.raises(InputError, match="differs from PyTorch's"):
        export(weights, out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["an earlier export"]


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
def test_int8_keeps_the_ap_of_a_trained_model(trained, name, tmp_path, capsys):
    weights, data = trained[0], write_coco(tmp_path / "data", train=range(12), test=range(70, 75))
    command = f"export {weights} --int8 --data {data} --out {tmp_path / name} --max-loss 5 --json"
    assert run(command.split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["split"], report["AP_pytorch"] > 0.2) == ("train", True)
    kinds = (tmp_path / name).read_bytes()
    assert b"QuantizeLinear" in kinds or b"FakeQuantize" in kinds
    assert evaluate(tmp_path / name, data).report()["AP50"] > 0.3


def test_int8_that_loses_too_much_is_refused(weights, tmp_path_factory, tmp_path, monkeypatch):
    unseen = write_coco(tmp_path_factory.mktemp("site"), all=range(50, 53))  # without a split
    scores = iter([0.5, 0.489])
    monkeypatch.setattr(exporter, "average_precisions", lambda *_: {"AP": next(scores)})
    monkeypatch.setattr("rsdet_reference.exporting.graphs.quantized", lambda graph, _: graph)
    with pytest.raises(InputError, match=r"from 50\.0 to 48\.9"):
        export(weights, tmp_path / "a.onnx", int8=True, data=unseen)
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named(weights, tmp_path):
    with pytest.raises(InputError, match="--data"):
        export(weights, int8=True)
    with pytest.raises(InputError, match=r"end in \.onnx"):
        export(weights, weights)
    for name in ("a.onnx", "a.xml"):
        (tmp_path / name).write_text("<annotation/>")
        with pytest.raises(InputError, match=f"{name} is damaged, or not from rsdet export"):
            Detector.load(tmp_path / name)
