import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from rasterio.shutil import copy
from rasterio.transform import Affine
from rasterio.warp import transform

from rsdet_reference import Detections, Detector, InputError, predict_files
from tests.reference.datasets import coco_document, write_image, write_json
from tests.reference.rasters import UTM, write_raster

CLASS = '=HYPERLINK("x"),\n港'


@pytest.fixture
def patch_finder(weights, monkeypatch):
    """Finds the bright pixels of each input, at the scale of the images that it is given."""

    def find(images, *_):
        ys, xs = (images[0, 0] > 0.55).nonzero().T
        boxes = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]] if len(xs) else []
        ones = torch.ones(len(boxes))
        return [Detections(torch.tensor(boxes).float().reshape(-1, 4), ones, ones.long())]

    detector = Detector.load(weights, size=192, device="cpu")
    detector.card = replace(detector.card, class_names=["a", CLASS, "c"])
    monkeypatch.setattr(detector.model, "detect", find)
    return detector


@pytest.mark.parametrize(
    "place",
    [
        UTM,
        UTM | {"transform": UTM["transform"] @ Affine.rotation(30)},
        {"crs": "EPSG:4326", "transform": Affine(1e-6, 0, 151.2, 0, 1e-6, -33.9)},
    ],
    ids=["utm", "rotated", "geographic, south up"],
)
def test_a_large_scene_gives_geojson_within_half_a_pixel(patch_finder, tmp_path, place):
    pixels = np.zeros((3, 500, 700), np.uint8)
    pixels[:, 170:260, 200:400] = 255
    scene = write_raster(tmp_path / "scene.tif", pixels, **place)
    (image,) = predict_files(patch_finder, scene, tmp_path).report["images"]
    assert image["tile"] == 3 * 78  # the side of a square as large as the training images

    (feature,) = json.loads((tmp_path / image["geojson"]).read_text())["features"]
    assert feature["properties"] == {"class": CLASS, "category_id": 17, "score": 1}
    ring = np.array(feature["geometry"]["coordinates"][0])
    assert (ring[0] == ring[-1]).all()
    x, y = (ring - ring[0]).T
    assert x[:-1] @ y[1:] > x[1:] @ y[:-1]  # anticlockwise
    on_the_map = zip(*transform("EPSG:4326", place["crs"], *ring.T), strict=True)
    corners = np.array([~place["transform"] @ point for point in on_the_map])
    box = image["detections"][0]["box"]
    assert [*corners.min(axis=0), *corners.max(axis=0)] == pytest.approx(box, abs=0.01)
    assert box == pytest.approx([200, 170, 400, 260], abs=1)


def test_without_a_crs_the_other_results_are_written(patch_finder, tmp_path, capsys):
    write_image(tmp_path / "@a.png", [10, 20, 30, 40])
    write_raster(tmp_path / "c.tif", np.zeros((3, 64, 96), np.uint8), crs=None)
    (tmp_path / "b.tif").write_bytes(b"II*\0 cut short")
    result = predict_files(patch_finder, tmp_path, tmp_path / "out")
    assert "without a CRS and a geotransform (1): c.tif" in capsys.readouterr().err
    assert "b.tif" in result.report["failures"][0]
    assert not list(result.out.glob("*.geojson"))
    with (result.out / "predictions.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["class"], row["x1"], row["y2"], row["latitude"]) == (
        f"'{CLASS}",
        "10.0",
        "40.0",
        "",
    )


def test_a_png_with_a_crs_beside_it_is_placed_like_a_geotiff(patch_finder, tmp_path):
    pixels = np.zeros((3, 64, 96), np.uint8)
    pixels[:, 20:40, 10:30] = 255
    copy(write_raster(tmp_path / "a.tif", pixels), tmp_path / "b.png", driver="PNG")
    out = predict_files(patch_finder, tmp_path, tmp_path / "out").out
    tiff, png = (json.loads((out / f"{name}_boxes.geojson").read_text()) for name in "ab")
    assert (png, len(png["features"])) == (tiff, 1)


def test_earlier_predictions_are_replaced_only_on_request(patch_finder, tmp_path):
    for name in "ab":
        write_image(tmp_path / f"{name}.png", [10, 20, 30, 40])
    report = predict_files(patch_finder, tmp_path / "a.png", tmp_path).out / "predictions.json"
    with pytest.raises(InputError, match="--overwrite"):
        predict_files(patch_finder, tmp_path / "b.png", tmp_path)
    assert "a.png" in report.read_text()
    predict_files(patch_finder, tmp_path / "b.png", tmp_path, overwrite=True)
    assert "b.png" in report.read_text()


def test_coco_results_carry_the_users_ids(patch_finder, tmp_path):
    document = coco_document(tmp_path, [1, 4], ids=(5, 6, 7))  # the model's are 3, 17 and 90
    document["categories"][1]["name"] = CLASS
    document["images"][0]["id"] = document["annotations"][0]["image_id"] = 77
    labels = write_json(tmp_path / "labels.json", document)
    out = predict_files(patch_finder, labels, tmp_path / "out").out
    results = COCO(labels).loadRes(str(out / "predictions.coco.json")).dataset["annotations"]
    for found, true in zip(results, document["annotations"], strict=True):
        assert all(found[key] == true[key] for key in ("image_id", "category_id", "bbox"))
