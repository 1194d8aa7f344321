"""Runs of format versions 1 and 2 open and resume. Each is made by undoing what came later."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from rsdet_reference import Detector, InputError, evaluate, read_dataset, train
from rsdet_reference.data.identity import file_key
from rsdet_reference.imagery import open_scene
from rsdet_reference.training import optimizer, trainer
from rsdet_reference.training.settings import fingerprint
from tests.reference.datasets import ROWS, TINY, write_coco, write_text
from tests.reference.rasters import write_raster
from tests.reference.training.test_run import metrics

SINCE = {
    3: {"card": "scale threshold named_splits", "settings": "splits label_size"},
    2: {
        "": "total_steps",
        "card": "bands tiling split",
        "card config": "in_channels overlap_hint",
        "settings": "format tile bands",
        "settings recipe": "minutes muon_ratio freeze_early",
    },
}


def age(folder, version, data):
    """Make a run look as if that version had made it on `data`, with its split."""
    saved = torch.load(folder / "checkpoint.pt") | {"format_version": version}
    splits = {split: data.split(split) for split in ("train", "val", "test")}
    saved["card"]["split"] = {k: [file_key(s.path) for s in own] for k, own in splits.items()}
    saved["card"]["tiling"], saved["data"] = {"tile": 78, "whole_up_to": 156}, fingerprint(data)
    for later in range(3, version, -1):
        for place, fields in SINCE[later].items():
            holder = saved
            for key in place.split():
                holder = holder[key]
            for field in fields.split():
                del holder[field]
    torch.save(saved, folder / "checkpoint.pt")
    card, weights = saved["card"] | {"format_version": version}, folder / "model.safetensors"
    save_file(load_file(shutil.copy(weights, folder / "new")), weights, {"rsdet": json.dumps(card)})
    names = {split: list(map(data.name_of, own)) for split, own in splits.items()}
    (folder / "split.json").write_text(json.dumps(names)) if version > 1 else None
    return weights


def test_version_1_with_its_own_holdout(tmp_path):
    path = write_coco(tmp_path / "data", train=range(12), test=[20])
    new = train(
        path, tmp_path / "run", **TINY, recipe="paper", holdout=True, epochs=2, stop_after=1
    )
    expected, data = Detector.load(new).predict(path / "train/0.png", 0), read_dataset(path)
    held = {s: "val" for s in data.samples if s.path.stem in ("1", "9")}  # the 2nd and the 12th
    old = age(tmp_path / "run", 1, data.with_splits(held))

    torch.testing.assert_close(
        vars(Detector.load(old).predict(path / "train/0.png", 0)), vars(expected)
    )
    scored = evaluate(old, path, split="val").dataset.split("val")
    assert [sample.path.stem for sample in scored] == ["1", "9"]
    train(path, tmp_path / "next", **TINY | {"init": old}, epochs=1)
    train(path, tmp_path / "run", resume=True)
    assert len(metrics(tmp_path / "run")) == 2


def test_version_2_with_files_that_share_a_key_and_many_classes(tmp_path, monkeypatch):
    for n in range(5):
        pixels = np.full((3, 200, 200), 9, np.uint8)
        pixels[:, 7, 5 + n] = 200
        write_raster(tmp_path / f"data/{n}.tif", pixels, crs=None)
        row = ROWS["dota"](4, 4, 30, 30)
        write_text(
            tmp_path / f"data/{n}.txt", "".join(row.replace("ship", f"c{c}") for c in range(24))
        )
    data = read_dataset(tmp_path / "data", splits="none")
    data = replace(
        data,
        samples=[replace(s, split="test" if s.path.stem == "3" else "train") for s in data.samples],
    )
    assert len({file_key(sample.path) for sample in data.samples}) == 1
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "parameter_groups", lambda *a: optimizer.parameter_groups(*a, ()))
        train(data.path, tmp_path / "run", **TINY, tile=0, epochs=2, stop_after=1)
    detector = Detector.load(age(tmp_path / "run", 2, data))

    assert detector.threshold == 0.3
    for side, tile in {20: None, 156: None, 157: (78, 78)}.items():
        with open_scene(np.zeros((9, side, 3), np.uint8)) as scene:
            assert detector.tile_for(scene) == tile
    train(data.path, tmp_path / "run", resume=True, stop_after=1)
    assert len(metrics(tmp_path / "run")) == 2
    train(data.path, tmp_path / "run", resume=True, epochs=3)
    write_text(tmp_path / "data/0.txt", row)
    with pytest.raises(InputError, match="other images or labels"):
        train(data.path, tmp_path / "run", resume=True, epochs=4)
