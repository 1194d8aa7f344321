"""Labelled areas, and the split of a scene by blocks."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio.crs import CRS
from rasterio.shutil import copy
from rasterio.transform import Affine
from rasterio.vrt import WarpedVRT

from rsdet_reference import InputError, evaluate, read_dataset, train
from rsdet_reference.data.loading.images import Sources
from rsdet_reference.data.splits.seen_images import for_scoring, for_training, remember
from rsdet_reference.geo.ground import Ground, touching
from rsdet_reference.geo.place import WGS84, Place, reprojected
from rsdet_reference.geo.regions import pixels_in
from rsdet_reference.imagery import RGB, Window, load_image
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models.weights import read_weights
from rsdet_reference.training.settings import fingerprint
from tests.reference.datasets import TINY
from tests.reference.layers import as_shapes, on_the_map, write_layer, write_scene
from tests.reference.rasters import UTM, write_raster
from tests.reference.stand_ins import blob_detector

# Each has a shade of its own, and the rows are staggered so that straight lines cut some.
BOXES = [
    [x, y, x + 20, y + 20]
    for row in range(8)
    for column in range(10)
    for x, y in [(30 * column + row * 7 % 19, 30 * row + column * 3 % 8)]
]
SHADES = range(150, 230)


def write_site(folder, cuts=((0, 320),), boxes=BOXES):
    for left, width in cuts:
        write_scene(folder / f"at{left}.tif", BOXES, left, width, 250, SHADES)
    write_layer(folder / "a.gpkg", as_shapes(boxes))
    return folder


def shades_of(samples):
    return {
        load_image(s.path)[0, int(y), int(x)].item()
        for s in samples
        for x, y in s.objects.centres()
    }


def shown_in_training(data, tile=96):
    """Augmentation gets no pixels but these."""
    torch.manual_seed(0)
    sources = Sources(data.split("train"), RGB, tile and Scale(tile), 10**8)
    tiles = [sources.load(index % len(sources))[0] for index in range(60 if tile else 3)]
    return set(SHADES) & {shade for image in tiles for shade in image.unique().tolist()}


@pytest.mark.parametrize("cuts", [[(0, 320)], [(0, 160), (80, 160), (160, 160)]])
@pytest.mark.parametrize("tile", [96, None])
def test_training_shows_no_pixel_of_a_held_out_object(tmp_path, cuts, tile):
    data = read_dataset(write_site(tmp_path, cuts), holdout=True)
    test, val = (shades_of(data.split(split)) for split in ("test", "val"))
    assert 12 <= len(test) <= 20
    assert 5 <= len(val - test) == len(val) <= 12
    assert shown_in_training(data, tile) == set(SHADES) - test - val
    assert shades_of(read_dataset(tmp_path).split("test")) == test
    assert not read_dataset(tmp_path, splits={"train": "."}).split("test")


def test_weights_keep_their_blocks_when_labels_and_scenes_change(tmp_path):
    first = read_dataset(write_site(tmp_path / "first"))
    test, memory = shades_of(first.split("test")), remember(first, {})
    corrected = [[x1 + 1, y1, x2 + 1, y2] for x1, y1, x2, y2 in BOXES[15:]]
    second = read_dataset(write_site(tmp_path / "second", [(0, 320), (100, 220)], corrected))
    assert shades_of(second.split("test")) - test
    scored = for_scoring(second, memory, holdout=False).split("test")
    assert shades_of(scored) == test & set(SHADES[15:])
    second = for_training(second, memory)
    assert not shown_in_training(second) & test

    other = read_dataset(write_site(tmp_path / "other", [(5, 300)]))
    assert len(shades_of(for_scoring(other, memory, False).split("test"))) == len(test)
    later = remember(for_training(other, memory), remember(second, memory))
    assert shades_of(for_scoring(first, later, False).split("test")) == test
    everything = remember(read_dataset(first.path, splits={"train": "."}), memory)
    assert not for_scoring(first, everything, False).split("test")


def test_a_run_resumes_and_is_scored_on_its_blocks(tmp_path):
    scene = write_site(tmp_path / "site") / "at0.tif"
    labels = write_layer(tmp_path / "b.gpkg", as_shapes(BOXES), kind=["a"] * 80, type=["b"] * 80)
    options = TINY | {"labels": labels, "class_field": "kind", "tile": 160, "epochs": 2}
    train(scene, tmp_path / "run", stop_after=1, **options)
    card = read_weights(train(scene, tmp_path / "run", resume=True))[1]
    write_layer(scene.with_name("a.gpkg"), as_shapes(BOXES), layer="a")
    report = evaluate(blob_detector(scale=Scale(96), split=card.split), scene).report()
    assert (report["objects"], report["precision"], report["recall"]) == (16, 1, 1)


def test_a_picture_without_a_crs_is_split_too_and_keeps_its_rare_class(tmp_path):
    Image.new("RGB", (320, 250)).save(tmp_path / "a.png")
    for rare in range(0, 80, 9):
        rows = [f"a.png,{str(box)[1:-1]},{'ab'[n == rare]}" for n, box in enumerate(BOXES)]
        (tmp_path / "a.csv").write_text("\n".join(rows))
        data = read_dataset(tmp_path)
        assert len(data.samples[0].boxes) == 80
        assert data.split("test")[0].objects.labels.tolist() == [0] * 16


def test_unlabelled_ground_is_neither_taught_nor_scored(tmp_path):
    done = [box for box in BOXES if box[0] + box[2] < 2 * 150]
    site = write_site(tmp_path / "site", [(0, 320), (400, 50)], done)
    areas = write_layer(
        tmp_path / "done.shp", as_shapes([[0, 0, 150, 250]], "EPSG:4326"), "EPSG:4326"
    )
    data = read_dataset(site, areas=areas, splits={"train": "."})
    assert len(data.samples) == 1
    beyond = {shade for shade, box in zip(SHADES, BOXES, strict=True) if box[0] >= 150}
    assert shades_of(data.samples) <= shown_in_training(data) <= set(SHADES) - beyond

    detector = blob_detector(scale=Scale(96))
    report = evaluate(detector, data, split="train").report()
    assert (report["objects"], report["precision"], report["recall"]) == (len(done), 1, 1)
    assert evaluate(detector, site, split="train").report()["precision"] < 0.7
    detector.card = replace(detector.card, split=remember(read_dataset(site, areas=areas), {}))
    assert evaluate(detector, site).report()["precision"] == 1
    with pytest.raises(InputError, match=r"far\.shp touches no scene"):
        read_dataset(site, areas=write_layer(tmp_path / "far.shp", as_shapes([[900, 0, 990, 9]])))


def memory_of(folder, earlier=None, **options):
    data = for_training(read_dataset(folder, **options), earlier or {})
    return remember(data, earlier or {}), data


def centres_on_the_map(samples):
    return {
        tuple(point)
        for s in samples
        for point in s.place.in_crs(s.objects.centres().numpy(), UTM["crs"]).round().tolist()
    }


@pytest.mark.parametrize("how", ["jpeg", "clipped", "in degrees", "coarser"])
@pytest.mark.parametrize("layout", [".", "test"])
def test_a_scene_that_is_saved_anew_keeps_its_held_out_ground(tmp_path, how, layout):
    memory, first = memory_of(write_site(tmp_path / "first"), holdout=True)
    trained, test = (first.split(split)[0].ground for split in ("train", "test"))
    (folder := tmp_path / "second" / layout).mkdir(parents=True, exist_ok=True)
    write_layer(tmp_path / "second/a.gpkg", as_shapes(BOXES))
    views = {
        "jpeg": {},
        "clipped": {
            "transform": UTM["transform"] @ Affine.translation(2, 0),
            "width": 316,
            "height": 250,
        },
        "in degrees": {"crs": "EPSG:4326"},
        "coarser": {"transform": UTM["transform"] @ Affine.scale(2), "width": 160, "height": 125},
    }
    with rasterio.open(first.samples[0].path) as file, WarpedVRT(file, **views[how]) as view:
        copy(view, folder / "other.tif", driver="GTiff", compress="jpeg")

    (scored,) = for_scoring(read_dataset(tmp_path / "second"), memory, True).split("test")
    centres = shapely.points(scored.place.onto(trained[0], scored.objects.centres().numpy()))
    assert not shapely.intersects(trained[1], centres).any()
    assert shapely.intersects(test[1], centres).sum() >= 14
    if layout == ".":
        later, second = memory_of(tmp_path / "second", memory, holdout=True)
        assert len(second.split("test")[0].objects.labels) == len(centres) <= 16
        assert len(for_scoring(first, later, True).split("test")[0].objects.labels) == 16


def test_a_run_on_another_copy_of_the_ground_takes_the_test_away(tmp_path):
    memory, first = memory_of(write_site(tmp_path / "first"))
    later, _ = memory_of(write_site(tmp_path / "second", [(0, 160)]), memory, splits={"train": "."})
    before, after = (
        centres_on_the_map(for_scoring(first, own, False).split("test")) for own in (memory, later)
    )
    assert set() < after < before
    assert min(after)[0] > 404_000 + 80


def test_a_second_round_on_more_ground_holds_out_what_it_doesnt_train_on(tmp_path):
    areas = write_layer(tmp_path / "done.shp", as_shapes([[0, 0, 150, 250]]))
    memory, _ = memory_of(write_site(tmp_path / "site"), areas=areas)
    later, data = memory_of(write_site(tmp_path / "site", [(20, 300)]), memory, holdout=True)
    held_out = shades_of([*data.split("val"), *data.split("test")])
    assert held_out
    assert not held_out & shown_in_training(data)
    resumed = for_training(read_dataset(tmp_path / "site", holdout=True), later)
    assert fingerprint(resumed, False) == fingerprint(data, False)


@pytest.mark.parametrize(
    ("degrees", "first", "second"), [((180, 10), 32660, 3857), ((15, 82), 3413, 32633)]
)
def test_ground_is_known_on_the_antimeridian_and_near_a_pole(degrees, first, second):
    def around(code):
        (x, y), crs = reprojected(np.array(degrees), WGS84, f"EPSG:{code}"), CRS.from_epsg(code)
        return Place(crs, np.array([[1, 0, x - 100], [0, -1, y + 100]]), 200, 200)

    a, b = around(first), around(second)
    known = Ground.from_texts(Ground.of([(a, a.frame)]).as_texts()).on(b)
    assert known.covers(shapely.Point(100, 100).buffer(90))
    assert [0, 1] in map(sorted, touching([(a, a.frame), (b, b.frame)]))


def test_sheets_are_split_by_their_ground_and_not_as_one_lot(tmp_path):
    boxes = []
    for number, left in enumerate([*range(0, 2700, 90), 9000, 20_000]):
        own = [[left + x, y, left + x + 12, y + 12] for x in (15, 60) for y in (15, 60)]
        grid = UTM["transform"] @ Affine.translation(left, 0)
        write_raster(
            tmp_path / f"s{number}.tif", np.full((1, 100, 100), number, "u1"), transform=grid
        )
        boxes += own
    write_layer(tmp_path / "a.gpkg", as_shapes(boxes))
    data = read_dataset(tmp_path)
    trained, tested = (centres_on_the_map(data.split(split)) for split in ("train", "test"))
    assert (24 <= len(tested) <= 32, len(trained | tested), trained & tested) == (True, 128, set())


@pytest.mark.parametrize("version", [3, 4])
def test_given_splits_that_overlap_share_no_ground(tmp_path, version):
    for name, left in (("train/a.tif", 0), ("test/b.tif", 120)):
        write_scene(tmp_path / name, BOXES, left, 200, 250, SHADES)
    write_layer(tmp_path / "a.gpkg", as_shapes(BOXES))
    memory, data = memory_of(tmp_path)
    if version == 4:
        test = shades_of(for_scoring(data, memory, False).split("test"))
        assert test >= {shade for shade, box in zip(SHADES, BOXES, strict=True) if box[0] >= 120}
        assert shown_in_training(data) >= {
            s for s, box in zip(SHADES, BOXES, strict=True) if box[2] <= 120
        }
        assert max(centres_on_the_map(data.split("train")))[0] <= 404_000 + 62
        assert data.split("train")[0].region.bounds[2] == pytest.approx(120, abs=0.05)
    else:  # which trained on all of its images, and had no map
        memory = {key: memory[key] for key in ("train", "val", "test", "inherited")}
        scored = centres_on_the_map(for_scoring(data, memory, False).split("test"))
        assert min(scored)[0] >= 404_000 + 105
        assert len(scored) == sum(box[0] >= 200 for box in BOXES)


@pytest.mark.parametrize("upright", [False, True])
def test_a_long_diagonal_object_takes_no_more_than_its_own_ground(tmp_path, upright):
    write_site(tmp_path)
    for shift in range(-90, 91, 30):  # so that its centre falls into each kind of block
        road = shapely.LineString(
            [(max(5, shift * 2), 5), (min(315, 315 + shift * 2), 245)]
        ).buffer(2)
        shapes = [*as_shapes(BOXES), *on_the_map([road.envelope if upright else road])]
        data = read_dataset(tmp_path / "at0.tif", labels=write_layer(tmp_path / "b.shp", shapes))
        image, _ = Sources(data.split("train"), RGB, None, 0).load(0)
        assert (image != 114).float().mean() > 0.6


@pytest.mark.parametrize("plots", [[(0, 0)], [(0, 0), (1000, 0), (500, 1100)]])
def test_labels_on_a_small_part_of_a_scene_are_asked_about(tmp_path, plots):
    write_scene(tmp_path / "data/a.tif", BOXES, width=1400, height=1400)
    boxes = np.concatenate([np.add(BOXES, corner * 2) for corner in plots])
    write_layer(tmp_path / "data/a.gpkg", as_shapes(boxes))
    assert "--areas" in read_dataset(tmp_path / "data").notes[1]
    with pytest.raises(InputError, match=r"a\.tif lie on a small part.*--areas all"):
        train(tmp_path / "data", tmp_path / "run", **TINY)
    assert train(tmp_path / "data", tmp_path / "run", **TINY, steps=1, areas="all").exists()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(-10, 50)] * 2), min_size=3, max_size=9))
def test_a_regions_pixels_are_those_whose_centres_it_holds(points):
    region = shapely.make_valid(shapely.Polygon(np.add(points, [0.013, 0.0071]))).buffer(0)
    region ^= shapely.box(10, 10, 20, 25)
    ys, xs = np.mgrid[5:35, 3:43] + 0.5
    assert (pixels_in(region, Window(3, 5, 40, 30)) == shapely.contains_xy(region, xs, ys)).all()
