"""What earlier releases really wrote opens whole. `write.py` says how each file was made."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

from rsdet_reference import Detector, InputError, ablate, evaluate, train
from rsdet_reference.imagery import open_scene
from tests.reference.datasets import ROWS, TINY, write_text
from tests.reference.training.test_run import metrics

RUNS = [
    ("f7cd5ef", "holdout"),
    ("30cbad3", "many_classes"),
    ("30cbad3", "pictures"),
    ("ac52496", "pictures"),
    ("ac52496", "rotated"),
    ("ac52496", "scene"),
]


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    def unpack(release, name):
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
        monkeypatch.chdir(tmp_path)  # a run may name its other inputs from here
        return Path(name)

    return unpack


def assert_finds_the_same(model, folder):
    expected = json.loads((folder / "expected.json").read_text())
    found = Detector.load(model, precision="32-true").predict(
        folder / "data" / expected["image"], 0
    )
    # Random weights give many scores that tie, whose order is open.
    gaps = torch.cdist(torch.tensor(expected["boxes"]), found.boxes, p=torch.inf)
    assert gaps.amin(dim=1).median() < 0.01
    assert found.scores.max() == pytest.approx(max(expected["scores"]), abs=1e-4)


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_weights_find_and_score_the_same_and_their_run_goes_on(unpacked, release, name):
    folder = unpacked(release, name)
    run, data = folder / "run", folder / "data"
    assert_finds_the_same(run, folder)

    expected = json.loads((folder / "expected.json").read_text())

    def scored():
        samples = evaluate(run, data, split=expected["split"]).dataset.split(expected["split"])
        return {sample.path.name: sample.objects.boxes.tolist() for sample in samples}

    assert scored() == expected["scored"]
    train(data, run, resume=True)
    assert len(metrics(run)) == 2
    assert scored() == expected["scored"]


@pytest.mark.parametrize("release", ["30cbad3", "ac52496"])
def test_exports_find_the_same(unpacked, release):
    folder = unpacked(release, "pictures")
    assert_finds_the_same(folder / "run/model.onnx", folder)


def test_version_2_keeps_its_threshold_and_its_rule_for_tiles(unpacked):
    detector = Detector.load(unpacked("30cbad3", "pictures") / "run")
    assert detector.threshold == 0.3
    with open_scene(np.zeros((9, 96, 3), np.uint8)) as scene:
        assert detector.tile_for(scene) is None


def test_an_old_run_refuses_other_classes(unpacked):
    folder = unpacked("30cbad3", "many_classes")
    write_text(folder / "data/0.txt", ROWS["dota"](4, 4, 30, 30))
    with pytest.raises(InputError, match="other images or labels"):
        train(folder / "data", folder / "run", resume=True)


def test_an_ablation_keeps_its_finished_runs(unpacked):
    folder = unpacked("ac52496", "ablation")
    before = json.loads((folder / "out/ablation.json").read_text())
    options = TINY | {"lr": 1e-12, "epochs": 1, "switches": ["dyt"], "seeds": 1}
    assert ablate(folder / "data", folder / "out", **options)["runs"] == before["runs"]
