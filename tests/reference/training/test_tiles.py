"""Training and scoring on scenes that are far larger than the model's input."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from rasterio.transform import Affine

from rsdet_reference import Detector, evaluate, read_dataset, train
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.data.loading.images import Sources
from rsdet_reference.data.loading.tiles import tile_of
from rsdet_reference.imagery import RGB
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models.detr.config import RECIPES
from rsdet_reference.training.fit_scale import fit_scale
from tests.reference.datasets import TINY, write_labelled, write_text
from tests.reference.rasters import UTM, write_raster


def write_scene(path, side=1100, step=90, zoom=1):
    pixels, objects = np.full((3, side, side), 30, np.uint8), ""
    for x, y in np.mgrid[20 : side - 60 : step, 20 : side - 60 : step].reshape(2, -1).T:
        x, y = x + y % 23, y + x % 29
        pixels[:, y : y + 14, x : x + 18] = 255
        box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + 18}</xmax><ymax>{y + 14}</ymax>"
        objects += f"<object><name>a</name><bndbox>{box}</bndbox></object>"
    write_text(path.with_suffix(".xml"), f"<annotation>{objects}</annotation>")
    if path.suffix == ".tif":
        grid = UTM["transform"] @ Affine.scale(1 / zoom)
        return write_raster(path, pixels.repeat(zoom, 1).repeat(zoom, 2), transform=grid)
    Image.fromarray(pixels.transpose(1, 2, 0)).save(path)
    return path


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_tiles_keep_objects_at_their_size_and_under_their_boxes(tmp_path, name):
    samples = read_dataset(write_scene(tmp_path / name)).samples
    recipe, sides = replace(RECIPES["default"], size=128, batch=4), []
    for images, objects in Batches(samples, recipe, 0, scale=Scale(128)).of_epoch(0):
        for image, own in zip(images, objects, strict=True):
            for x1, y1, x2, y2 in own.boxes.round().int().tolist():
                assert (image[0, y1:y2, x1:x2] > 128).float().mean() > 0.6
                sides.append(max(x2 - x1, y2 - y1))
    assert len(sides) > 100
    assert 15 < np.median(sides) < 23


def labels_shown(samples, draws):
    """Those in each of so many collages."""
    recipe = replace(RECIPES["default"], size=64, batch=1)
    batches = Batches(samples, recipe, 0, scale=Scale(64)).of_epoch(0)
    return [set(objects.labels.tolist()) for _, (objects,) in islice(batches, draws)]


@pytest.mark.parametrize(("name", "side"), [("a.png", 700), ("a.tif", 1500)])
def test_one_object_among_hundreds_of_another_class_is_in_most_collages(tmp_path, name, side):
    (common,) = read_dataset(write_scene(tmp_path / name, side)).samples
    with_rare = replace(common, labels=(torch.arange(len(common.labels)) == 9).long())
    shown = labels_shown([common] * 15 + [with_rare], 200)
    # Each of three pieces is on an object three times in four, and on either class alike.
    assert np.mean([1 in labels for labels in shown]) == pytest.approx(1 - 0.625**3, abs=0.12)


def test_a_collage_decodes_no_further_large_picture(tmp_path):
    (scene,) = read_dataset(write_scene(tmp_path / "a.png", 1500)).samples
    shown = labels_shown([scene, replace(scene, labels=scene.labels + 1)], 50)
    assert {*map(frozenset, filter(None, shown))} == {frozenset([0]), frozenset([1])}


def test_a_model_learns_from_tiles_and_is_scored_on_whole_scenes(tmp_path):
    write_scene(tmp_path / "train/a.tif", step=60)
    scene = write_scene(tmp_path / "test/b.tif", side=300, step=70)
    options = TINY | {"epochs": 1, "lr": 2e-3, "overlap_hint": True}
    detector = Detector.load(train(tmp_path, tmp_path / "run", **options))
    assert detector.card.scale.tile == 64
    report = evaluate(detector, tmp_path).report()
    assert report["AP50"] > 0.8
    assert report["threshold"] == min(detector.card.thresholds) != 0.3
    for path in (scene, write_scene(tmp_path / "finer.tif", side=300, step=70, zoom=4)):
        assert len(detector.predict(path).boxes) == pytest.approx(16, rel=0.3)


def test_datasets_that_were_cut_to_size_are_not_tiled(real_data):
    def tiled(name, size):
        data = read_dataset(real_data / name)
        scale = fit_scale(data, size, None, lambda *_: (size, size))
        return {tile_of(sample, scale) for sample in data.split("train")}

    assert [tiled("nwpu-vhr-10", size) for size in (320, 640)] == [{None}] * 2
    assert tiled("nwpu-vhr-10", 64) == {(64, 64)}  # or its vehicles would have 3 px
    assert (tiled("rsod-sample", 640), tiled("dota", 640)) == ({None}, {(640, 640)})


def test_ignored_regions_are_not_taught_as_background(tmp_path):
    (file,) = write_labelled(tmp_path, "visdrone", "images", "annotations", [0])
    file.write_text("4,4,10,16,1,4,0,0\n0,0,40,30,0,0,0,0")
    sources = Sources(read_dataset(tmp_path).samples, RGB, None, memory=0)
    image, objects = sources.load(0)
    assert objects.boxes.tolist() == [[4, 4, 14, 20]]
    assert torch.equal(image[0, 10, [8, 20, 50]], torch.tensor([255, 114, 20]).byte())
