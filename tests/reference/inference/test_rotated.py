"""Rotated boxes through tiles, second looks and the files of `predict`."""

import csv
import json
import zipfile

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.transform import Affine
from rasterio.warp import transform

from rsdet_reference import Detections, InputError, predict_files, read_dataset, scan
from rsdet_reference.boxes import Objects
from rsdet_reference.exporting.exporter import _check_outputs
from rsdet_reference.imagery import Window
from rsdet_reference.imagery.nodata import on_data
from rsdet_reference.inference.journal import Journal
from rsdet_reference.polygons import rectangles_around
from tests.reference.rasters import UTM, write_raster
from tests.reference.rotated import moored, painted, rectangle, scattered
from tests.reference.stand_ins import ShipFinder, blob_detector


def scan_ships(ships, shape, tile, overlap, shake=0.0, own_angle=True):
    """The detector draws a box on what a tile shows: at the ship's angle, or the smallest."""

    def detect(pixels):
        (top, left), (height, width) = pixels[:, 0, 0].tolist(), pixels.shape[1:]
        whole = ships.shifted(-left, -top)
        parts = shapely.polygons(whole.corners.numpy()) & shapely.box(0, 0, width, height)
        shares = torch.from_numpy(shapely.area(parts)).float() / whole.areas()
        seen = (shares > (0.1 if shake else 1e-4)).numpy()
        corners = whole.clipped(width, height).corners[seen]
        if not own_angle:
            rings = shapely.get_coordinates(shapely.oriented_envelope(parts[seen]))
            corners = torch.from_numpy(rings).float().view(-1, 5, 2)[:, :4]
        corners = corners + shake * (2 * torch.rand_like(corners) - 1)
        corners = rectangles_around(corners.flatten(1).tolist()).float()
        return Detections.of(corners, shares[seen], ships.labels[seen])

    scene = torch.from_numpy(np.indices(shape, np.int16))
    return scan(scene, lambda tiles: [detect(pixels) for pixels in tiles], tile, overlap)


def assert_each_once(found, ships, iou=0.99):
    assert len(found.labels) == len(ships.labels)
    assert ships.overlaps(found).amax(dim=1).min() > iou
    assert torch.allclose(found.sizes().prod(dim=1), found.areas(), rtol=1e-3)  # rectangles


@pytest.mark.parametrize("degrees", [0, 20, 45, 90, 120])
@pytest.mark.parametrize(("length", "overlap"), [(60, 20), (190, 20), (60, 0), (90, 60)])
def test_ships_moored_side_by_side_across_seams(degrees, length, overlap):
    ships = moored(153, 149, 12, length, 9, degrees)
    assert_each_once(scan_ships(ships, (300, 300), 100, overlap), ships)


@pytest.mark.parametrize("degrees", [10, 45, 70])
@pytest.mark.parametrize("manner", [{"shake": 0.7}, {"own_angle": False}])
def test_fragments_may_be_badly_drawn(degrees, manner):
    ships = moored(170, 170, 12, 110, 12, degrees)
    assert_each_once(scan_ships(ships, (300, 300), 100, 25, **manner), ships, iou=0.75)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(60, 130), st.sampled_from([0.1, 0.2, 0.5]))
def test_random_layouts(seed, tile, share):
    ships = scattered(30, seed, side=180).shifted(30, 30)
    assert_each_once(scan_ships(ships, (240, 240), tile, int(tile * share)), ships)


@pytest.mark.parametrize(("tile", "overlap"), [(640, 128), (200, 50)])
def test_the_harbour(real_data, tile, overlap):
    harbour = read_dataset(real_data / "dota").samples[0].as_oriented()
    found = scan_ships(harbour.labelled, harbour.shape, tile, overlap)
    assert_each_once(found, harbour.labelled)


def ship_detector(queries=100, size=128, **options):
    return blob_detector(ShipFinder(queries), options, size=size)


def test_an_uneven_stretch_is_undone():
    ships = Objects.of(rectangle(200, 100, 150, 50, 40)[None], torch.zeros(1).long())
    found = ship_detector(size=256).predict(painted(ships, 200, 400))
    assert_each_once(found, ships, iou=0.95)


@pytest.mark.parametrize("options", [{"tile": 128}, {"queries": 8, "size": 256}])
def test_tiles_and_second_looks_find_each_ship_once(options):
    ships = moored(128, 128, 10, 70, 10, 35, gap=5)
    assert_each_once(ship_detector(**options).predict(painted(ships, 256, 256)), ships, iou=0.75)


def test_suppression_spares_ships_whose_hulls_cover_each_other():
    ships = moored(64, 64, 4, 90, 6, 45, gap=4)
    assert ships.upright().overlaps(ships.upright())[0, 1] > 0.6
    assert len(ship_detector(nms=0.3).predict(painted(ships, 128, 128)).labels) == 4


def test_no_data_goes_by_the_rotated_box():
    rows, columns = np.indices((100, 100))
    ships = torch.stack([rectangle(50, 50, 100, 8, 45), rectangle(50, 50, 100, 8, -45)])
    found = Detections.of(ships, torch.ones(2), torch.arange(2))
    assert on_data(found, abs(rows - columns) < 8).labels.tolist() == [1]


def test_a_scene_without_data_still_has_corners(tmp_path):
    scene = write_raster(tmp_path / "a.tif", np.zeros((3, 200, 200), np.uint8), nodata=0)
    assert ship_detector(tile=128).predict(scene).corners.shape == (0, 4, 2)


def test_the_check_of_an_export_sees_every_corner():
    class OneCornerOff(ShipFinder):
        def propose(self, images):
            corners, scores = super().propose(images)
            corners[:, :, 3, 1] += 0.5
            return corners, scores

    images = [painted(moored(64, 64, 3, 80, 10, 30, gap=6), 128, 128) / 255]
    assert _check_outputs(ShipFinder(), ShipFinder(), images) == {"difference": 0}
    with pytest.raises(InputError, match="differs from PyTorch"):
        _check_outputs(ShipFinder(), OneCornerOff(), images)


def test_the_journal_keeps_corners(tmp_path):
    found = Detections.of(scattered(3).corners, torch.rand(3), torch.arange(3))
    tiles = {Window(0, 0, 9, 9): found, Window(5, 0, 9, 9): found.select([])}
    Journal(tmp_path / "journal", "run").tiles_of("image").update(tiles)
    again = Journal.read(tmp_path / "journal").tiles_of("image")
    for window, own in tiles.items():
        torch.testing.assert_close(vars(again[window]), vars(own), rtol=0, atol=0)


@pytest.mark.parametrize(
    "place",
    [
        UTM,
        UTM | {"transform": UTM["transform"] @ Affine.rotation(30)},
        {"crs": "EPSG:3857", "transform": Affine(2, 0, 1e6, 0, -2, 8.4e6)},
        {"crs": "EPSG:3413", "transform": Affine(3, 0, 9e5, 0, -3, 2e5)},
    ],
    ids=["utm", "rotated", "mercator", "polar"],
)
def test_every_file_carries_the_corners_and_a_map_the_measures(tmp_path, place):
    ships = moored(64, 64, 1, 90, 20, 25)
    scene = write_raster(tmp_path / "a b.tif", painted(ships, 128, 128).numpy(), **place)
    result = predict_files(ship_detector(), scene, tmp_path / "out")
    (image,) = result.report["images"]
    (found,) = image["detections"]
    corners = np.array(found["corners"])
    assert ships.overlaps(Objects.of(torch.tensor(corners[None]).float(), ships.labels)) > 0.9

    # In this projection, lengths and bearings from the ship are those of the ground.
    local = "+proj=aeqd +datum=WGS84 +lon_0={} +lat_0={}".format(*found["centre"])
    on_the_map = np.array([place["transform"] @ tuple(corner) for corner in corners])
    metres = np.transpose(transform(place["crs"], local, *on_the_map.T))
    short, long = sorted(np.diff(metres[:3], axis=0), key=np.linalg.norm)
    expected = np.linalg.norm(long), np.linalg.norm(short), np.degrees(np.arctan2(*long)) % 180
    names = "length_m", "width_m", "axis_degrees"
    assert [found[name] for name in names] == pytest.approx(expected, abs=0.05)

    (feature,) = json.loads((result.out / image["geojson"]).read_text())["features"]
    assert all(feature["properties"][name] == found[name] for name in names)
    ring = np.transpose(
        transform("EPSG:4326", local, *np.transpose(*feature["geometry"]["coordinates"]))
    )
    assert shapely.hausdorff_distance(*map(shapely.Polygon, (ring, metres))) < 0.05
    with (result.out / "predictions.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert [float(row[name]) for name in ("corner3_x", "corner3_y")] == found["corners"][2]
    assert float(row["axis_degrees"]) == found["axis_degrees"]
    with zipfile.ZipFile(result.out / "predictions.dota.zip") as archive:
        name, *values = archive.read("Task1_a.txt").decode().split()
    assert (name, [*map(float, values)]) == ("a-b", [1, *corners.ravel()])
    picture, (x1, _, _, y2) = Image.open(result.out / image["picture"]), found["box"]
    assert picture.getpixel(tuple(corners[:2].mean(axis=0)))[0] > 150
    assert max(picture.getpixel((x1, y2))) < 80  # where the hull would have a corner
    assert predict_files(ship_detector(), scene, result.out, resume=True).report == result.report
