"""`predict` takes whole trees, replaces nothing unasked, and loses nothing when it is stopped."""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from rsdet_reference import InputError, predict_files
from rsdet_reference.files import claimed, writing
from rsdet_reference.imagery.scale import Scale
from tests.reference.datasets import patch_of, write_image, write_text
from tests.reference.inference.test_counts import field
from tests.reference.rasters import write_raster
from tests.reference.stand_ins import BlobFinder, blob_detector


class Interrupted(BlobFinder):
    def __init__(self, after, then=lambda: None):
        super().__init__()
        self.after, self.then = after, then

    def propose(self, images):
        if self.inputs == self.after:
            self.then()
            raise KeyboardInterrupt
        return super().propose(images)


@pytest.fixture
def images(tmp_path):
    for number, name in enumerate(["0.png", "1.jpg", "a/0.png", "a/b/0.png", "c/0.jpg"]):
        write_image(tmp_path / "images" / name, patch_of(number))
    return tmp_path / "images"


def rows(out):
    with (out / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_whole_trees_and_several_sources_give_each_image_once(images, tmp_path):
    write_image(other := tmp_path / "other/0.png", patch_of(9))
    result = predict_files(blob_detector(), [images, other, images / "a"], tmp_path / "out")
    pictures = [image["picture"] for image in result.report["images"]]
    assert len(set(pictures)) == len(rows(result.out)) == 6
    assert "images/a/b/0_boxes.png" in pictures
    assert all((result.out / picture).exists() for picture in pictures)
    assert len({image["image_id"] for image in result.report["images"]}) == 6


def test_its_own_pictures_are_never_input_but_a_users_namesake_is(images, tmp_path):
    write_image(images / "1_boxes.jpg", patch_of(7))
    mine = (images / "1_boxes.jpg").read_bytes()
    for out in (images, images / "results", images):
        report = predict_files(blob_detector(), images, out, overwrite=True).report
        assert len(report["images"]) == 6
        (out / "predictions.json").unlink()
    assert (images / "1_boxes.jpg").read_bytes() == mine


@pytest.mark.parametrize(
    "name", ["predictions.json", "predictions.csv", "predictions.coco.json", "a/0_boxes.geojson"]
)
def test_a_users_file_is_never_replaced(images, tmp_path, name):
    mine = write_text(tmp_path / "out" / name, "mine")
    for options in ({}, {"resume": True}):
        with pytest.raises(InputError, match="--out"):
            predict_files(blob_detector(), images, tmp_path / "out", **options)
    assert mine.read_text() == "mine"
    predict_files(blob_detector(), images, tmp_path / "out", overwrite=True)
    assert len(rows(tmp_path / "out")) == 5
    assert [file.read_text() for file in mine.parent.glob("*.kept.*")] == ["mine"]


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_an_interruption_loses_nothing_and_resume_does_the_rest(images, tmp_path, how):
    killed = Interrupted(3, lambda: shutil.copytree(tmp_path / "stopped", tmp_path / "killed"))
    with pytest.raises(KeyboardInterrupt):
        predict_files(blob_detector(killed), images, tmp_path / "stopped")
    report = json.loads((tmp_path / "stopped/predictions.json").read_text())
    out = tmp_path / how
    assert (len(report["images"]), report["complete"], len(rows(out))) == (3, False, 3)
    with (out / "predictions.partial.jsonl").open("a") as file:
        file.write('{"image": "cut sho')

    resumed = predict_files(blob_detector(model := BlobFinder()), images, out, resume=True)
    whole = predict_files(blob_detector(), images, tmp_path / "whole")
    assert (model.inputs, resumed.report, rows(out)) == (2, whole.report, rows(whole.out))
    assert not (out / "predictions.partial.jsonl").exists()


def test_a_huge_scene_goes_on_from_its_last_tile(tmp_path):
    scene, options = write_raster(tmp_path / "a.tif", field(20, 20)), {"scale": Scale(96)}
    whole = predict_files(
        blob_detector(every := BlobFinder(), **options), scene, tmp_path / "whole"
    )
    with pytest.raises(KeyboardInterrupt):
        predict_files(blob_detector(Interrupted(30), **options), scene, tmp_path / "out")
    detector = blob_detector(rest := BlobFinder(), **options)
    assert predict_files(detector, scene, tmp_path / "out", resume=True).report == whole.report
    assert (rest.inputs, len(rows(whole.out))) == (every.inputs - 30, 400)


def test_resume_takes_new_and_changed_images_but_no_other_settings(images, tmp_path):
    out = predict_files(blob_detector(), images, tmp_path / "out").out
    write_image(images / "new.png", patch_of(8))
    write_image(images / "0.png")
    predict_files(blob_detector(model := BlobFinder()), images, out, resume=True)
    assert (model.inputs, len(rows(out))) == (2, 5)
    with pytest.raises(InputError, match="other weights or options"):
        predict_files(blob_detector(), images, out, resume=True, threshold=0.9)
    with pytest.raises(InputError, match="other images"):
        predict_files(blob_detector(), images / "a", out, resume=True)


def test_resume_replaces_nothing_that_is_not_its_own(images, tmp_path):
    first, second = images / "a/0.png", images / "0.png"
    out = predict_files(blob_detector(), first, tmp_path / "out").out
    mine = write_text(out / "0_boxes2.geojson", "mine")
    with pytest.raises(InputError, match=r"0_boxes2\.geojson was edited, or is not from rsdet"):
        predict_files(blob_detector(), [second, first], out, resume=True)
    mine.unlink()
    report = predict_files(blob_detector(), [second, first], out, resume=True).report
    assert [image["picture"] for image in report["images"]] == ["0_boxes2.png", "0_boxes.png"]
    write_text(out / "predictions.csv", "with my remarks")
    with pytest.raises(InputError, match="was edited"):
        predict_files(blob_detector(), [second, first], out, resume=True)


def test_a_corrected_geojson_outlasts_a_change_to_its_raster(tmp_path):
    scene = write_raster(tmp_path / "data/a.tif", field(2, 2))
    out = predict_files(blob_detector(), scene.parent, tmp_path / "out").out
    corrected = write_text(out / "a_boxes.geojson", "corrected")
    predict_files(blob_detector(), scene.parent, out, resume=True)  # which has no need to write it
    write_raster(scene, field(3, 3))
    with pytest.raises(InputError, match=r"a_boxes\.geojson was edited"):
        predict_files(blob_detector(), scene.parent, out, resume=True)
    assert corrected.read_text() == "corrected"


def test_a_kill_after_any_file_leaves_a_folder_that_resumes(tmp_path, monkeypatch):
    scene, rename, copies = write_raster(tmp_path / "data/a.tif", field(2, 2)), Path.replace, []

    def rename_and_copy(partial, path):
        rename(partial, path)
        copies.append(shutil.copytree(tmp_path / "out", tmp_path / f"killed-{len(copies)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_copy)
        whole = predict_files(blob_detector(), scene, tmp_path / "out")
    assert any((out / "predictions.gpkg").exists() for out in copies[:-2])
    for out in copies:
        assert predict_files(blob_detector(), scene, out, resume=True).report == whole.report
        assert {file.name for file in out.iterdir()} == {file.name for file in whole.out.iterdir()}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_no_file_name_stops_the_others(images, tmp_path):
    for name in ("港" * 83 + ".png", os.fsdecode(b"caf\xe9.png")):
        write_image(images / name, patch_of(5))
    write_raster(tmp_path / "a.tif", np.ones((3, 9, 9), "uint8")).rename(
        images / os.fsdecode(b"\xe9.tif")
    )
    (images / "gone.png").symlink_to(tmp_path / "nothing")
    report = predict_files(blob_detector(), images, tmp_path / "out").report
    assert (len(rows(tmp_path / "out")), len(report["failures"])) == (7, 2)


def test_two_commands_never_share_a_folder(images, tmp_path):
    with claimed(tmp_path), pytest.raises(InputError, match="another rsdet command"):
        predict_files(blob_detector(), images, tmp_path, overwrite=True)


def test_results_are_incomplete_until_the_maps_are_written(images, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys.modules[predict_files.__module__], "write_maps", interrupt)
    with pytest.raises(KeyboardInterrupt):
        predict_files(blob_detector(), images, tmp_path / "out")
    assert json.loads((tmp_path / "out/predictions.json").read_text())["complete"] is False


def test_upright_results_leave_no_rotated_ones_of_an_earlier_model(images, tmp_path):
    out = predict_files(blob_detector(), images, tmp_path / "out").out
    with claimed(out), writing(out / "predictions.dota.zip") as partial:
        partial.write_bytes(b"earlier")
    predict_files(blob_detector(), images, out, overwrite=True)
    assert not list(out.glob("*.zip"))
