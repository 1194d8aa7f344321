import csv
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision.ops import box_iou

from rsdet_reference import Detector, InputError, build_model, evaluate, read_dataset, train
from rsdet_reference.config.run_options import run_options
from rsdet_reference.data.loading import batches as loader
from rsdet_reference.evaluation import threshold
from rsdet_reference.inference import network
from rsdet_reference.models.detr.config import RECIPES
from rsdet_reference.models.starting_weights import start_model
from rsdet_reference.training import loop, run
from rsdet_reference.training.optimizer import parameter_groups
from rsdet_reference.training.settings import Settings
from tests.helpers import assert_same_state
from tests.reference.datasets import TINY, write_coco


def metrics(folder):
    with (folder / "metrics.csv").open() as file:
        return [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]


@pytest.mark.parametrize("model", ["orsso-detr-nano", "i-yolo-v5"])
def test_a_run_learns_and_leaves_its_files(trained, tmp_path, model):
    weights, data = trained
    if model == "i-yolo-v5":
        weights = train(data, tmp_path, **TINY | {"model": model, "size": 96}, epochs=8, lr=3e-3)
    rows = metrics(weights.parent)
    assert [row["epoch"] for row in rows] == list(range(1, 9))
    assert rows[-1]["loss"] < 0.8 * rows[0]["loss"]
    assert Image.open(trained[0].parent / "curves.png").width > 400
    assert weights.stat().st_mode == (weights.parent / "metrics.csv").stat().st_mode
    # The patches' classes are arbitrary, but their places can be learned.
    detector, unseen = Detector.load(weights), read_dataset(data).split("test")
    overlaps = [box_iou(detector.predict(s.path, 0).boxes[:1], s.boxes) for s in unseen]
    assert torch.cat(overlaps).median() > 0.5


@pytest.mark.parametrize("changes", [{}, {"recipe": "paper"}, {"model": "i-yolo-v5"}], ids=str)
def test_two_and_two_epochs_equal_four(coco, tmp_path, changes):
    options = TINY | {"epochs": 4, "holdout": True} | changes
    train(coco, tmp_path / "whole", **options)
    train(coco, tmp_path / "parts", stop_after=2, **options)
    assert len(metrics(tmp_path / "parts")) == 2
    torch.manual_seed(123)
    train(coco, tmp_path / "parts", resume=True, device="cpu")

    whole, parts = (torch.load(tmp_path / name / "checkpoint.pt") for name in ("whole", "parts"))
    for part in ("model", "average"):
        assert_same_state(whole["trainer"][part], parts["trainer"][part])
    assert [row["loss"] for row in whole["history"]] == [row["loss"] for row in parts["history"]]
    assert_same_state(*(load_file(tmp_path / n / "model.safetensors") for n in ("whole", "parts")))


@pytest.mark.parametrize("holdout", [False, True])
@pytest.mark.parametrize(("queries", "is_crowded"), [(4, True), (20, False)])
def test_training_looks_again_only_where_the_labels_are_a_crowd(
    coco, tmp_path, monkeypatch, holdout, queries, is_crowded
):
    monkeypatch.setattr(network, "completed", looks := Mock(side_effect=lambda found, *_: found))
    train(coco, tmp_path, **TINY | {"queries": queries}, epochs=1, holdout=holdout)
    assert looks.called == is_crowded


def test_resuming_remembers_the_best_score(coco, tmp_path, monkeypatch):
    scores = iter([0.2, 0.5, 0.3, 0.6])

    monkeypatch.setattr(run.Loop, "_validate", lambda _: {"val_AP": next(scores)})
    weights = train(coco, tmp_path, **TINY, epochs=4, holdout=True, stop_after=2)
    best = weights.read_bytes()
    assert train(coco, tmp_path, resume=True, stop_after=1).read_bytes() == best
    assert train(coco, tmp_path, resume=True).read_bytes() != best


def test_training_never_opens_a_test_image(nwpu, tmp_path):
    for number in (5, 10):
        (nwpu / f"positive image set/{number:03}.jpg").write_text("no picture")
    weights = train(nwpu, tmp_path / "run", **TINY, epochs=1, holdout=True)
    assert evaluate(weights, nwpu, split="val").report()["images"] == 2


def test_a_kill_while_saving_keeps_the_last_good_files(coco, tmp_path, monkeypatch):
    train(coco, tmp_path, **TINY, epochs=2, stop_after=1)
    good = (tmp_path / "checkpoint.pt").read_bytes()

    def die(_, path):
        path.write_bytes(b"half a file")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", die)
        with pytest.raises(KeyboardInterrupt):
            train(coco, tmp_path, resume=True)
    assert (tmp_path / "checkpoint.pt").read_bytes() == good
    train(coco, tmp_path, resume=True)
    assert len(metrics(tmp_path)) == 2


def test_an_earlier_run_is_replaced_only_on_request(coco, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = train(coco, **TINY, epochs=1)
    before = first.read_bytes()
    assert train(coco, **TINY, epochs=1).parent.name == "train-2"
    with pytest.raises(InputError, match=r"earlier run.*--resume.*--overwrite"):
        train(coco, first.parent, **TINY, epochs=1)
    with pytest.raises(InputError, match="--init"):
        train(coco, first.parent, **TINY | {"init": "typo"}, overwrite=True)
    assert first.read_bytes() == before
    (export := first.with_suffix(".onnx")).write_text("of the earlier weights")
    train(coco, first.parent, **TINY, epochs=1, seed=1, overwrite=True)
    assert (first.read_bytes() != before, export.exists()) == (True, False)


def test_a_run_is_kept_until_its_replacement_has_an_epoch(coco, tmp_path, monkeypatch):
    weights = train(coco, tmp_path, **TINY, epochs=1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def die(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(run.Trainer, "step", die)
    with pytest.raises(KeyboardInterrupt):
        train(coco, tmp_path, **TINY | {"init": weights}, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_earlier_run_gives_its_model_unless_options_say_otherwise(coco, tmp_path, capsys):
    first = train(coco, tmp_path / "first", **TINY, epochs=1, fcm=False, width=32)
    again = train(coco, tmp_path / "again", init=first.parent, size=64, epochs=1, device="cpu")
    assert "New layers: none." in capsys.readouterr().err
    assert Detector.load(again).model.config == Detector.load(first).model.config

    changed = Settings.from_options(run_options(init=first, fcm=True))
    assert (changed.model, changed.model_options) == ("orsso-detr-nano", {"fcm": True, "width": 32})
    assert not Settings.from_options(run_options(init=first, model="orsso-detr-nano")).model_options


def test_numpy_numbers_as_options(coco, tmp_path):
    train(coco, tmp_path, **TINY | {"size": np.int64(64)}, epochs=1, lr=np.float64(1e-3))
    train(coco, tmp_path, resume=True, epochs=2)
    assert len(metrics(tmp_path)) == 2


def test_resuming_refuses_other_settings_or_data_but_takes_more_epochs(coco, tmp_path):
    out = train(coco, tmp_path / "run", **TINY, epochs=1).parent
    with pytest.raises(InputError, match="started with size=64, not 96"):
        train(coco, out, resume=True, size=96)
    with pytest.raises(InputError, match="started with fcm=True, not False"):
        train(coco, out, resume=True, fcm=False)
    with pytest.raises(InputError, match="other images or labels"):
        train(write_coco(tmp_path / "other", train=range(1, 9)), out, resume=True)
    with pytest.raises(InputError, match="nothing to resume"):
        train(coco, tmp_path / "typo", resume=True)
    train(coco, out, resume=True, **TINY, epochs=2)
    assert len(metrics(out)) == 2
    (out / "checkpoint.pt").write_bytes((out / "checkpoint.pt").read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        train(coco, out, resume=True)


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3)])
def test_any_category_ids_train_alike(weights, tmp_path, ids):
    other = train(write_coco(tmp_path / "data", ids), tmp_path / "run", epochs=1, **TINY)
    assert_same_state(load_file(other), load_file(weights))
    assert Detector.load(other).card.class_ids == list(ids)


def test_spawned_workers_give_the_same_weights(weights, coco, tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_START_METHOD", "spawn")
    spawned = train(coco, tmp_path, **TINY, epochs=1, workers=1)
    assert_same_state(load_file(spawned), load_file(weights))


def test_a_second_run_never_shares_a_folder(coco, tmp_path, monkeypatch):
    step = run.Trainer.step

    def meanwhile(trainer, *batch):
        monkeypatch.setattr(run.Trainer, "step", step)
        for options in ({}, {"overwrite": True}, {"resume": True}):
            with pytest.raises(InputError, match="another rsdet command"):
                train(coco, tmp_path, **TINY, epochs=1, **options)
        return step(trainer, *batch)

    monkeypatch.setattr(run.Trainer, "step", meanwhile)
    assert train(coco, tmp_path, **TINY, epochs=1).exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it stands in for a full disk")
@pytest.mark.parametrize("name", ["checkpoint.pt", "model.safetensors"])
def test_a_full_disk_is_named_and_costs_no_earlier_run(weights, coco, tmp_path, name):
    out = shutil.copytree(weights.parent, tmp_path / "run")
    (out / "model.onnx").write_text("an export")
    before = {path: path.read_bytes() for path in out.iterdir()}
    (out / f".{name}.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match=rf"(space|full).*run.{name}"):
        train(coco, out, **TINY, epochs=1, seed=1, overwrite=True)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_table_that_a_spreadsheet_holds_open_does_not_end_a_run(coco, tmp_path, monkeypatch):
    def locked(partial, path):
        if path.name == "metrics.csv":
            raise PermissionError(13, "Access is denied", str(partial))
        return rename(partial, path)

    rename = Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        train(coco, tmp_path, **TINY, epochs=2)
    train(coco, tmp_path, resume=True)
    assert len(metrics(tmp_path)) == 2


@pytest.mark.parametrize(("holdout", "split"), [(True, "val"), (False, "train")])
def test_the_threshold_is_chosen_without_the_test(coco, tmp_path, monkeypatch, holdout, split):
    def check(samples, *rest):
        assert {sample.split for sample in samples} == {split}
        return compare(samples, *rest)

    chosen, scores, compare = iter([0.7, 0.6]), iter([0.9, 0.1]), loop.compare
    for module in (loop, threshold):
        monkeypatch.setattr(module, "compare", check)
        monkeypatch.setattr(
            module, "with_thresholds", lambda card, *_: replace(card, threshold=next(chosen))
        )
    monkeypatch.setattr(
        loop, "coco_metrics", lambda *_: Mock(summary={"AP": next(scores), "AP50": 0})
    )
    weights = train(coco, tmp_path, **TINY, epochs=2, holdout=holdout)
    assert Detector.load(weights).threshold == (0.7 if holdout else 0.6)  # the saved epoch's


def test_a_named_backbone_is_never_replaced_in_silence():
    options = run_options(model="orsso-detr-small", backbone="resnet10t")
    assert Settings.from_options(options).init == "resnet10t"
    with pytest.raises(InputError, match=r"resnet10t was asked for.*holds resnet18"):
        start_model("orsso-detr-small", "resnet18.a1_in1k", ["a"], backbone="resnet10t")


@pytest.mark.parametrize("classes", [3, 80])
def test_muon_has_the_same_layers_for_any_number_of_classes(classes):
    model, recipe = build_model("orsso-detr-nano", classes), RECIPES["default"]
    muon = set(parameter_groups(model, recipe)[-1]["params"])
    names = {name for name, parameter in model.named_parameters() if parameter in muon}
    assert "decoder.layers.0.feedforward.layers.0.weight" in names
    assert not [name for name in names if "class_head" in name or "noisy_labels" in name]
