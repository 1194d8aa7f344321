"""One layer for many scenes, counts by zone, and the errors of a score on the map."""

import csv
import json
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from rasterio.features import rasterize
from rasterio.transform import Affine
from rasterio.warp import transform
from shapely.affinity import rotate

from rsdet_reference import InputError, evaluate, predict_files, read_dataset
from rsdet_reference.geo.map_boxes import Mapped
from rsdet_reference.geo.measures import MEASURES, measures
from rsdet_reference.imagery.header import read_header
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.inference.mosaic import each_once
from rsdet_reference.training.fit_scale import fit_scale
from tests.reference.layers import as_shapes, read_layer, write_layer, write_scene
from tests.reference.rasters import UTM, write_raster
from tests.reference.stand_ins import ShipFinder, blob_detector

# The scenes below span 0 to 200, 150 to 350 and 350 to 550.
BOXES = [
    [20, 20, 40, 30],
    [140, 20, 160, 30],  # cut by the second scene
    [160, 60, 170, 70],  # twice, and close to the next
    [172, 60, 182, 70],
    [130, 100, 230, 110],  # cut by both
    [340, 150, 365, 170],  # where two scenes abut
    [500, 150, 510, 170],
]


@pytest.fixture
def scenes(tmp_path):
    for name, left in (("a.tif", 0), ("b/a.tif", 150), ("b/c.tif", 350)):
        write_scene(tmp_path / "scenes" / name, BOXES, left)
    return tmp_path / "scenes"


def detector():
    return blob_detector(scale=Scale(96), class_names=["=pin", "chêne"], class_ids=[1, 2])


def test_one_layer_has_each_object_once_and_serves_as_labels(tmp_path, scenes):
    report = (result := predict_files(detector(), scenes, out := scenes / "out")).report
    assert result.objects == len(BOXES)
    assert json.loads((out / "predictions.json").read_text()) == report
    assert sum(len(image["detections"]) for image in report["images"]) == 12
    crs, shapes, columns = read_layer(out / "predictions.gpkg")
    assert crs == "EPSG:32617"
    assert sorted(shapely.bounds(shapes).tolist()) == sorted(
        shapely.bounds(as_shapes(BOXES)).tolist()
    )
    first = {
        name: values[shapely.bounds(shapes)[:, 0].argmin()] for name, values in columns.items()
    }
    about = {"class": "=pin", "score": 1, "scene": str(scenes / "a.tif")}
    assert first == about | {"length_m": 10, "width_m": 5}

    with pytest.raises(InputError, match="holds no labels"):  # until they are named
        read_dataset(scenes, format="layer")
    data = read_dataset(scenes, labels=out / "predictions.gpkg")
    found = [sorted(own["box"] for own in image["detections"]) for image in report["images"]]
    assert [sorted(sample.boxes.tolist()) for sample in data.samples] == found
    assert data.class_names == ["=pin"]


def test_scenes_in_two_crs_meet_in_wgs_84(tmp_path):
    write_scene(tmp_path / "utm.tif", [[90, 90, 110, 110]])
    (x,), (y,) = transform("EPSG:32617", "EPSG:3857", [404_050], [3_284_950])
    pixels = np.full((3, 200, 200), 9, np.uint8)
    pixels[:, 90:110, 90:110] = 255
    grid = Affine(0.575, 0, x - 57.5, 0, -0.575, y + 57.5)
    write_raster(tmp_path / "web.tif", pixels, crs="EPSG:3857", transform=grid)
    out = predict_files(detector(), tmp_path, tmp_path / "out", mosaic=True).out
    crs, (shape,), columns = read_layer(out / "predictions.gpkg")
    (expected,) = as_shapes([[90, 90, 110, 110]], "EPSG:4326")
    assert (crs, columns["length_m"]) == ("EPSG:4326", [pytest.approx(10, abs=0.05)])
    assert (shape & expected).area > 0.95 * expected.area


def test_a_rotated_object_that_both_scenes_cut(scenes):
    halves = [
        rotate(shapely.box(115, 96, 204, 104), 30, (175, 100)),
        rotate(shapely.box(146, 96, 235, 104), 30, (175, 100)),
    ]
    mapped = [
        Mapped(
            name,
            read_header(scenes / name).place,
            shapely.box(0, 0, 200, 200),
            200,
            np.array([own.exterior.coords[:4]]) - (left, 0),
            np.ones(1),
            np.array(["ship"]),
        )
        for name, left, own in zip(("a.tif", "b/a.tif"), (0, 150), halves, strict=True)
    ]
    (corners,) = np.concatenate(
        [s.place.onto(mapped[0].place, s.corners) for s in each_once(mapped, True)]
    )
    assert (shapely.Polygon(corners) ^ shapely.union_all(halves)).area < 0.1


@pytest.mark.parametrize("crs", ["EPSG:32617", "EPSG:4326"])
def test_zones_are_counted_and_only_they_are_scanned(tmp_path, scenes, crs):
    ring, hole, strip, far = as_shapes(
        [[100, 5, 190, 80], [161, 55, 171, 75], [-100, 0, 100, 40], [900, 0, 950, 50]], crs
    )
    names = {"name": ["forêt", "@home", "far"], "Total": [7, 8, 9]}
    zones = write_layer(tmp_path / "zones.shp", [ring - hole, strip, far], crs, **names)
    out = predict_files(own := detector(), scenes, tmp_path / "out", zones=zones).out
    with (out / "counts.csv").open(encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["name", "Total_", "'=pin", "chêne", "total", "covered"],
            ["forêt", "7", "2", "0", "2", "1"],
            ["'@home", "8", "1", "0", "1", "0.5"],
            ["far", "9", "0", "0", "0", "0"],
        ]
    stated, shapes, columns = read_layer(out / "counts.gpkg")
    assert (stated, columns["=pin"], columns["name"]) == (crs, [2, 1, 0], names["name"])
    assert shapes[1].equals(strip)
    assert len(read_layer(out / "predictions.gpkg")[1]) == 3
    assert own.model.inputs == 13  # on the zones, or on seams near them, of 27 tiles
    with pytest.raises(InputError, match="other weights or options"):
        predict_files(detector(), scenes, out, resume=True)
    predict_files(detector(), scenes, out, overwrite=True)
    assert not (out / "counts.csv").exists()
    with pytest.raises(InputError, match="touches no scene"):
        predict_files(own, scenes, out, zones=write_layer(tmp_path / "far.shp", [far], crs))


def write_strips(folder, boxes, overlap):
    """Two scenes that meet along a slanted edge of no-data, as a satellite's strips do."""
    pixels, (y, x) = np.full((3, 200, 300), 20, np.uint8), np.indices((200, 300))
    for x1, y1, x2, y2 in boxes:
        pixels[:, y1:y2, x1:x2] = 255
    edge = 170 - y // 5
    write_raster(folder / "west.tif", (pixels * (x < edge + overlap))[..., :200], nodata=0)
    east = UTM["transform"] @ Affine.translation(100, 0)
    write_raster(folder / "east.tif", (pixels * (x >= edge))[..., 100:], nodata=0, transform=east)
    return folder


@pytest.mark.parametrize("overlap", [0, 7, 25])
def test_objects_on_the_edge_of_the_data_come_out_once_and_whole(tmp_path, overlap):
    boxes = [[x, y, x + 20, y + 16] for x in range(10, 280, 27) for y in range(6, 180, 24)]
    out = predict_files(detector(), write_strips(tmp_path, boxes, overlap), tmp_path / "out").out
    found, true = read_layer(out / "predictions.gpkg")[1], np.array(as_shapes(boxes))
    assert len(found) == len(boxes)
    assert shapely.hausdorff_distance(found[:, None], true).min(axis=0).max() <= 1  # two pixels


def test_a_zone_that_ends_with_a_sheet_counts_the_objects_centred_in_it(tmp_path):
    boxes = [[20, 20, 40, 40], [185, 50, 205, 70], [195, 90, 215, 110], [220, 20, 240, 40]]
    for name, left in (("a", 0), ("b", 200)):
        write_scene(tmp_path / f"{name}.tif", boxes, left)
    zones = write_layer(tmp_path / "zones.gpkg", as_shapes([[0, 0, 200, 200]]))
    result = predict_files(detector(), tmp_path, tmp_path / "out", zones=zones)
    found = shapely.bounds(read_layer(result.out / "predictions.gpkg")[1])
    assert sorted(found.tolist()) == shapely.bounds(as_shapes(boxes[:2])).tolist()
    assert (result.objects, read_layer(result.out / "counts.gpkg")[2]["total"]) == (2, [2])


def test_a_zone_is_covered_by_data_and_not_by_frames(tmp_path):
    zones = write_layer(tmp_path / "zones.gpkg", as_shapes([[0, 0, 100, 200], [100, 0, 200, 200]]))
    scene = write_strips(tmp_path, [], 0) / "west.tif"
    out = predict_files(detector(), scene, tmp_path / "out", zones=zones).out
    assert read_layer(out / "counts.gpkg")[2]["covered"] == pytest.approx([1, 0.5], abs=0.01)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_long_ids_of_zones_keep_their_digits_where_one_is_missing(tmp_path, scenes, suffix):
    ids, shapes = [617700169958293503, 0, 617700169958293511], as_shapes(BOXES[:3])
    zones, options = tmp_path / f"zones{suffix}", {"geometry_type": "Polygon", "crs": UTM["crs"]}
    missing = [np.equal(ids, 0)]
    pyogrio.raw.write(zones, shapely.to_wkb(shapes), [np.array(ids)], ["cell"], missing, **options)
    out = predict_files(detector(), scenes, tmp_path / "out", zones=zones).out
    with (out / "counts.csv").open(encoding="utf-8") as file:
        assert [row["cell"] for row in csv.DictReader(file)] == [str(own or "") for own in ids]
    with closing(sqlite3.connect(out / "counts.gpkg")) as database:
        assert [*database.execute("SELECT cell FROM counts")] == [(own or None,) for own in ids]


def test_scenes_of_two_dates_are_asked_about_but_copies_are_not(tmp_path):
    write_scene(tmp_path / "data/may.tif", BOXES[:2])
    write_scene(tmp_path / "data/copy.tif", BOXES[:2], left=10, width=190)
    assert predict_files(detector(), tmp_path / "data", tmp_path / "copies").objects == 2
    write_scene(tmp_path / "data/june.tif", BOXES[1:4], left=30)
    with pytest.raises(InputError, match=r"same ground with other pixels.*--mosaic"):
        predict_files(detector(), tmp_path / "data", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    for mosaic, objects in ((True, 4), (False, 7)):
        out = tmp_path / str(mosaic)
        assert predict_files(detector(), tmp_path / "data", out, mosaic=mosaic).objects == objects


@pytest.mark.parametrize("north", [1, 60])
def test_a_ship_keeps_its_size_on_a_raster_in_degrees(tmp_path, north):
    metres = np.array([111_320 * np.cos(np.radians(north)), 111_400 if north > 45 else 110_574])
    ship = rotate(shapely.box(-7.5, -30, 7.5, 30), -45)  # which points to the north-east
    ship = shapely.transform(ship, lambda xy: xy / metres + [10.001, north - 0.001])
    grid = Affine(5e-6, 0, 10, 0, -5e-6, north)
    pixels = rasterize([ship], (400, 400), 20, transform=grid, default_value=255, dtype="uint8")
    scene = write_raster(tmp_path / "a.tif", pixels[None], crs="EPSG:4326", transform=grid)
    write_layer(tmp_path / "ship.gpkg", [ship], "EPSG:4326")
    (sample,) = (data := read_dataset(tmp_path)).samples
    labelled = measures(sample.place.in_degrees(sample.corners.double().numpy()))
    assert labelled[0] == pytest.approx([60, 15, 45], abs=0.5)

    finder = blob_detector(ShipFinder(), scale=fit_scale(data, 400, 400, None), size=400)
    ((found,),) = (
        own["detections"] for own in predict_files(finder, scene, tmp_path).report["images"]
    )
    assert [found[name] for name in MEASURES] == pytest.approx([60, 15, 45], abs=1)


def test_resuming_spares_a_corrected_layer(tmp_path, scenes):
    layer = predict_files(detector(), scenes / "a.tif", tmp_path / "out").out / "predictions.gpkg"
    predict_files(detector(), scenes, layer.parent, resume=True)
    assert len(read_layer(layer)[1]) == len(BOXES)
    with closing(sqlite3.connect(layer)) as database, database:
        database.execute("DELETE FROM predictions WHERE fid = 1")
    with pytest.raises(InputError, match=r"predictions\.gpkg was edited"):
        predict_files(detector(), scenes, layer.parent, resume=True)
    assert len(read_layer(layer)[1]) == len(BOXES) - 1


def test_a_score_shows_its_errors(tmp_path):
    hit, alarms, misses = (
        BOXES[0],
        [BOXES[1], [250, 20, 270, 40]],
        [[300, y, 320, y + 9] for y in (50, 70, 90)],
    )
    for name, left in (("fair.tif", 0), ("poor.tif", 200)):
        write_scene(tmp_path / "test" / name, [hit, *alarms], left)
    write_layer(tmp_path / "a.gpkg", as_shapes([hit, *misses]))
    evaluation = evaluate(blob_detector(scale=Scale(96)), tmp_path)
    report = evaluation.report()
    assert [report[key] for key in ("counted", "count_error", "count_mae")] == [3, -0.25, 1.5]
    assert report["per_class"][0]["count_error"] == -0.25

    evaluation.save_errors(out := tmp_path / "errors")
    assert sorted(file.stem for file in out.glob("*.jpg")) == ["worst_01_poor", "worst_02_fair"]
    with Image.open(out / "worst_01_poor.jpg") as picture:  # five times as large, under a caption
        red, green, _ = picture.getpixel((550, 26 + 250))
        assert red > 1.3 * green > 100
    _, shapes, columns = read_layer(out / "hits_and_errors.gpkg")
    for outcome, boxes in (("hit", [hit]), ("false alarm", alarms), ("miss", misses)):
        own = shapes[np.equal(columns["outcome"], outcome)]
        assert shapely.union_all(own).equals(shapely.union_all(as_shapes(boxes)))
    with pytest.raises(InputError, match="earlier score"):
        evaluation.save_errors(out)
    assert read_dataset(tmp_path).class_names == ["a"]
