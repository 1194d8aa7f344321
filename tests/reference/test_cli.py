import json
import subprocess
import sys

import pytest
import torch
from PIL import Image

from rsdet_reference import __main__
from rsdet_reference.cli import run
from tests.reference.datasets import coco_document, write_json


@pytest.fixture
def rsdet(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.mark.parametrize("model", ["orsso-detr-nano --init none --no-fcm", "yolov5s --p2"])
def test_train_eval_and_predict(rsdet, nwpu, tmp_path, model):
    options = f"--model {model} --size 64 --epochs 1 --out run"
    assert rsdet("train", nwpu, *options.split())[:2] == (0, "")
    alone = (tmp_path / "run/model.safetensors").rename(tmp_path / "alone.safetensors")

    report = json.loads(rsdet("eval", alone, nwpu, "--json")[1])
    assert {"AP", "AP50", "AP75", "APs", "APm", "APl"} <= report.keys()
    assert (report["images"], len(report["per_class"]), report["notes"]) == (2, 10, [])
    assert "up to 100 detections" in " ".join(rsdet("eval", alone, nwpu)[1].split())

    status, out, _ = rsdet("predict", alone, nwpu / "positive image set/005.jpg", "--json")
    assert status == 0
    assert json.loads(out) == json.loads((tmp_path / "runs/predict/predictions.json").read_text())
    assert (tmp_path / "runs/predict/005_boxes.jpg").exists()


def test_info(rsdet):
    report = json.loads(rsdet("info", "orsso-detr", "--no-eucb", "--size", "64", "--json")[1])
    assert report["parameters"] == 20_058_248 - 2 * 68_608
    assert sum(part["gflops"] for part in report["parts"].values()) == pytest.approx(
        2 * report["gmacs"]
    )
    assert "encoder" in rsdet("info", "orsso-detr-nano", "--size", "64")[1]


def test_the_demo_learns_from_generated_scenes(rsdet, tmp_path):
    status, out, _ = rsdet("demo", "--epochs", "2", "--scenes", "240", "--json")
    assert status == 0
    assert json.loads(out)["AP50"] > 0.3
    assert Image.open(tmp_path / "runs/demo/detections.png").width > 1000
    assert rsdet("demo", "--out", "runs/demo")[0] == 1


def test_class_names_stay_text(rsdet, weights, tmp_path):
    document = coco_document(tmp_path, [30])
    document["categories"][1]["name"] = "[/bold] :ship:"
    assert (
        "[/bold] :ship:" in rsdet("eval", weights, write_json(tmp_path / "test.json", document))[1]
    )


def test_a_corrupt_image_fails_the_command(rsdet, weights, nwpu):
    (nwpu / "positive image set/003.jpg").write_text("no picture")
    status, _, error = rsdet("predict", weights, nwpu / "positive image set")
    assert status == 1
    assert "003.jpg" in error
    assert "Images: 11" in error


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train missing", "missing does not exist"),
        ("train nwpu --model yolo9", "orsso-detr-nano"),
        ("train nwpu --epochs 0", "epochs must be at least 1"),
        ("train nwpu --epochs many", "--epochs"),
        ("train nwpu --epoks 3", "--epoks"),
        ("train nwpu --lr nan", "lr must be"),
        ("train nwpu --device cuda:99", "use one of cpu"),
        ("train nwpu --model yolov5s --fcm", "no option 'fcm'"),
        ("train nwpu --model yolov5s --init coco", "no published weights"),
        ("train nwpu --resume", "--out"),
        ("eval missing.safetensors nwpu", "missing.safetensors"),
        ("eval {weights} nwpu --queries 0", "queries must be at least 1"),
        ("predict {weights} nwpu missing", "missing does not exist"),
        ("predict {weights} nwpu --size 20000", "size must be at most"),
        ("train nwpu --size 20000", "size must be at most"),
        ("eval {weights} nwpu --split night", "called 'night'"),
        ("check nwpu --splits holdout", "takes train=NAME"),
        ("train nwpu --minutes 0", "minutes must be"),
        ("train nwpu --model yolov5s --bands 4 1", "--bands must lie from 1 to 3"),
        ("check nwpu --format coco", "not COCO"),
        ("export {weights} --int8", "--data"),
        ("ablate nwpu --switches fcm --preset table8", "not both"),
        ("info orsso-detr --classes 0", "num_classes"),
        ("download dota", "nwpu"),
        ("trian", "train"),
    ],
)
def test_a_mistake_gets_one_message(rsdet, nwpu, weights, command, named):
    status, out, error = rsdet(*(word.format(weights=weights) for word in command.split()))
    assert status != 0
    assert out == ""
    assert named in error
    assert len(error.splitlines()) == 1


def test_a_full_gpu_gets_one_message(rsdet, monkeypatch):
    def fill(*_, **__):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr("rsdet_reference.training.train", fill)
    status, _, error = rsdet("train", "data")
    assert status == 1
    assert "--batch" in error


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_on_a_cpu_gets_one_message(rsdet, monkeypatch, allocate):
    monkeypatch.setattr("rsdet_reference.training.train", lambda *_, **__: allocate(2**60))
    status, _, error = rsdet("train", "data")
    assert (status, len(error.splitlines()), "out of memory" in error) == (1, 1, True)


def test_python_dash_m():
    result = subprocess.run(
        [sys.executable, "-m", "rsdet_reference", "--help"], capture_output=True
    )
    assert result.returncode == 0
    assert b"predict" in result.stdout


def test_without_the_extra_one_line_says_what_to_install(monkeypatch):
    monkeypatch.setattr(__main__, "find_spec", lambda _: None)
    with pytest.raises(SystemExit, match=r'^[^\n]*pip install "\.\[reference\]"[^\n]*$'):
        __main__.main()
