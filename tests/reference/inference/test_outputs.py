import csv
import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from rasterio.shutil import copy
from rasterio.transform import Affine
from rasterio.warp import transform
from shapely.geometry import shape

from rsdet_reference import predict_files
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.inference.dota_results import task_1_files
from tests.reference.datasets import coco_document, write_image, write_json
from tests.reference.rasters import UTM, write_raster
from tests.reference.stand_ins import BlobFinder, blob_detector

CLASS = '=HYPERLINK("x"),\n港'


@pytest.fixture
def patch_finder():
    classes = {"class_names": ["a", CLASS, "c"], "class_ids": [3, 17, 90]}
    return blob_detector(
        BlobFinder(label=1), size=192, scale=Scale(234, most=(156, 156)), **classes
    )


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
    assert image["tile"] == 234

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
    assert "a CRS that leads to WGS 84 (1): c.tif" in capsys.readouterr().err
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
    copy(patch_at(tmp_path), tmp_path / "b.png", driver="PNG")
    out = predict_files(patch_finder, tmp_path, tmp_path / "out").out
    tiff, png = (json.loads((out / f"{name}_boxes.geojson").read_text()) for name in "ab")
    assert (png, len(png["features"])) == (tiff, 1)


def test_a_crs_of_another_planet_keeps_the_pixel_boxes(patch_finder, tmp_path):
    place = {"crs": "ESRI:104905", "transform": Affine(1e-4, 0, 10, 0, -1e-4, 10)}
    report = predict_files(patch_finder, patch_at(tmp_path, **place), tmp_path).report
    assert [(len(image["detections"]), image["geojson"]) for image in report["images"]] == [
        (1, None)
    ]


def patch_at(folder, **place):
    pixels = np.zeros((3, 64, 96), np.uint8)
    pixels[:, 20:40, 10:30] = 255
    return write_raster(folder / "a.tif", pixels, **place)


@pytest.mark.parametrize(
    ("west", "parts"), [(200, [(-159.9, -159.7)]), (179.8, [(-180, -179.9), (179.9, 180)])]
)
def test_longitudes_stay_within_180_degrees(patch_finder, tmp_path, west, parts):
    scene = patch_at(tmp_path, crs="EPSG:4326", transform=Affine(0.01, 0, west, 0, -0.01, 10))
    (image,) = predict_files(patch_finder, scene, tmp_path).report["images"]
    (feature,) = json.loads((tmp_path / image["geojson"]).read_text())["features"]
    polygons = shapely.get_parts(shape(feature["geometry"]))
    assert shapely.bounds(polygons)[:, ::2] == pytest.approx(np.array(parts))
    assert all(polygon.exterior.is_ccw for polygon in polygons)
    assert abs(image["detections"][0]["centre"][0]) <= 180


def test_coco_results_carry_the_users_ids(patch_finder, tmp_path):
    document = coco_document(tmp_path, [1, 4], ids=(5, 6, 7))  # the model's are 3, 17 and 90
    document["categories"][1]["name"] = CLASS
    document["images"][0]["id"] = document["annotations"][0]["image_id"] = 77
    labels = write_json(tmp_path / "labels.json", document)
    out = predict_files(patch_finder, labels, tmp_path / "out").out
    results = COCO(labels).loadRes(str(out / "predictions.coco.json")).dataset["annotations"]
    for found, true in zip(results, document["annotations"], strict=True):
        assert all(found[key] == true[key] for key in ("image_id", "category_id", "bbox"))


def test_dotas_files_have_its_class_names_and_an_id_for_each_image():
    images = list(map(Path, ["d/a/1.png", "d/b/1.png", "d/b/1.jpg"]))
    rows = [(image, "small vehicle", 1, [[0, 0]] * 4) for image in images]
    files = task_1_files(rows, images, ["small vehicle", "../x"])
    assert list(files) == ["Task1_small-vehicle.txt", "Task1_..-x.txt"]
    ids = [line.split()[0] for line in files["Task1_small-vehicle.txt"].splitlines()]
    assert ids == [b"a-1", b"b-1", b"b-1-2"]
