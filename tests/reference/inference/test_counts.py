"""The same ground gives the same objects, whatever its extent, pixel size, crowding and fill."""

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from rasterio.transform import Affine

from rsdet_reference import Detections, InputError, read_dataset, scan
from rsdet_reference.data.loading.images import Sources
from rsdet_reference.data.loading.tiles import tile_of
from rsdet_reference.imagery import RGB, open_scene
from rsdet_reference.imagery.bands import fit_bands
from rsdet_reference.imagery.raster import Raster
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.training.fit_scale import fit_scale
from tests.reference.datasets import ROWS, write_text
from tests.reference.rasters import UTM, write_raster
from tests.reference.stand_ins import BlobFinder, blob_detector

SCALE = Scale(96, (88, 88), (105, 105), (0.5, 0.5))


def field(rows, columns, step=24, side=12):
    """Bright squares on dark ground."""
    cell = np.full((3, step, step), 40, np.uint8)
    cell[:, 4 : 4 + side, 4 : 4 + side] = 220
    return np.tile(cell, (1, rows, columns))


def finer(path, pixels, down=1, across=1):
    grid = UTM["transform"] @ Affine.scale(1 / across, 1 / down)
    return write_raster(path, pixels.repeat(down, 1).repeat(across, 2), transform=grid)


@pytest.mark.parametrize(
    ("rows", "columns", "down", "across"),
    [
        (4, 4, 1, 1),
        (8, 8, 1, 1),
        (2, 2, 1, 1),
        (1, 9, 1, 1),
        (4, 4, 4, 4),
        (7, 5, 3, 3),
        (8, 8, 1, 2),
    ],
)
def test_objects_reach_the_model_at_the_size_of_training(tmp_path, rows, columns, down, across):
    detector = blob_detector(model := BlobFinder(), scale=SCALE)
    boxes = detector.predict(finer(tmp_path / "a.tif", field(rows, columns), down, across)).boxes
    assert (len(boxes), max(model.widths)) == (rows * columns, 12)
    sides = (boxes[:, 2:] - boxes[:, :2]) / torch.tensor([across, down])
    assert (sides - 12).abs().max() <= 1


def test_without_a_pixel_size_an_image_has_trainings_resolution():
    detector = blob_detector(model := BlobFinder(), scale=SCALE)
    for side in (2, 4, 8):
        assert len(detector.predict(torch.from_numpy(field(side, side))).boxes) == side**2
    assert max(model.widths) == 12


@pytest.mark.parametrize(
    ("crs", "grid", "metres"),
    [
        ("EPSG:32617", UTM["transform"] @ Affine.rotation(30), (0.5, 0.5)),
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), (0.5, 0.5)),  # at 60° north
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), (1.114, 0.558)),
        ("EPSG:2263", Affine(1, 0, 1_000_000, 0, -1, 200_000), (0.3048, 0.3048)),  # in feet
    ],
)
def test_pixel_sizes_are_metres_of_ground(tmp_path, crs, grid, metres):
    with open_scene(
        write_raster(tmp_path / "a.tif", field(1, 1), crs=crs, transform=grid)
    ) as scene:
        assert scene.place.pixel_size == pytest.approx(metres, rel=0.006)


def test_a_scene_of_a_far_other_resolution_is_refused(tmp_path):
    coarse = write_raster(
        tmp_path / "a.tif", field(4, 4), transform=Affine(30, 0, 5e5, 0, -30, 3e6)
    )
    with pytest.raises(InputError, match=r"pixels of 30 m and the model works at 0\.5 m"):
        blob_detector(scale=SCALE).predict(coarse)
    assert len(blob_detector(options={"tile": 0}, scale=SCALE).predict(coarse).boxes) == 16


def square_input(height, width, size):
    return size, size


def test_training_scenes_are_brought_to_one_pixel_size(tmp_path):
    for name, (cells, zoom) in enumerate([(4, 1), (4, 1), (4, 1), (4, 3), (2, 2), (9, 1)]):
        finer(tmp_path / f"train/{name}.tif", field(cells, cells) + name, zoom, zoom)
        write_text(tmp_path / f"train/{name}.xml", ROWS["voc"](*(zoom * n for n in (4, 4, 16, 16))))
    data = read_dataset(tmp_path)
    scale = fit_scale(data, 96, None, square_input)
    assert scale.pixel_size == pytest.approx((0.5, 0.5), rel=0.006)
    sources = Sources(data.samples, RGB, scale, memory=0)
    for index in range(6):
        image, objects = next(v for v in map(sources.load, [index] * 20) if len(v[1].boxes))
        x1, y1, x2, y2 = objects.boxes[0].tolist()
        assert (x2 - x1) * 96 / image.shape[2] == pytest.approx(12, abs=0.5)
        assert image[0, int(y1 + y2) // 2, int(x1 + x2) // 2] > 200


def test_one_huge_training_image_does_not_widen_the_range_of_sizes(tmp_path):
    for name, side in enumerate([*range(90, 130), 900]):
        Image.new("RGB", (side, side), (9, 9, name)).save(tmp_path / f"{name}.png")
        write_text(tmp_path / f"{name}.xml", ROWS["voc"](4, 4, 36, 36))
    data = read_dataset(
        tmp_path, splits={"train": write_text(tmp_path / "a.txt", "\n".join(map(str, range(41))))}
    )
    scale = fit_scale(data, 64, None, square_input)
    assert [s.shape for s in data.samples if tile_of(s, scale)] == [(900, 900)]


@pytest.mark.parametrize(("side", "queries"), [(13, 100), (10, 100), (16, 10), (40, 30)])
def test_a_crowd_beyond_the_queries_is_counted_whole(side, queries):
    model = BlobFinder(queries)
    detector = blob_detector(model, scale=Scale(160, (150, 150), (160, 160)), size=160)
    boxes = detector.predict(torch.from_numpy(field(side, side, step=12, side=6))).boxes
    assert len(boxes) == side**2
    assert (boxes[:, 2:] - boxes[:, :2] - 6).abs().max() < 1


def test_an_image_with_few_objects_gets_one_look():
    blob_detector(model := BlobFinder(), scale=SCALE).predict(torch.from_numpy(field(4, 4)))
    assert model.inputs == 1


def test_ground_that_tiles_share_has_no_more_false_alarms_than_the_rest():
    class Guesser(BlobFinder):
        def propose(self, images):
            corners = 94 * torch.rand(1, 20, 2)
            return torch.cat([corners, corners + 2], dim=2), torch.ones(1, 20, 1)

    found = blob_detector(Guesser(), scale=SCALE).predict(torch.from_numpy(field(40, 40)))
    assert len(found.boxes) == pytest.approx(20 * 10**2, rel=0.1)


def with_a_gap(tmp_path, how):
    """Eight objects on the left. On the right is no data, and what lies there looks like more."""
    pixels, gap, path = field(4, 8), np.s_[..., 48:], tmp_path / "a.tif"
    alpha = np.full_like(pixels[:1], 255)
    alpha[gap] = 0
    if how in ("tag", "white", "black"):
        pixels[gap] = fill = {"tag": 230, "white": 255, "black": 0}[how]
        return write_raster(path, pixels, nodata=fill)
    if how == "alpha":
        return write_raster(path, np.vstack([pixels, alpha]))
    if how == "png":
        Image.fromarray(np.vstack([pixels, alpha]).transpose(1, 2, 0)).save(tmp_path / "a.png")
        return tmp_path / "a.png"
    if how == "mask":
        with rasterio.open(write_raster(path, pixels), "r+") as file:
            file.write_mask(alpha[0])
        return path
    indexes = (pixels[:1] > 128).astype(np.uint8)
    if how == "palette and alpha":
        path = write_raster(path, np.vstack([indexes, alpha]), photometric="palette", alpha="yes")
        with rasterio.open(path, "r+") as file:
            file.write_colormap(1, {0: (40, 40, 40), 1: (220, 220, 220)})
        return path
    indexes[gap] = 2
    picture = Image.fromarray(indexes[0])
    picture.putpalette([40] * 3 + [220] * 6)
    picture.save(tmp_path / "a.png", transparency=2)
    return tmp_path / "a.png"


GAPS = ["tag", "white", "black", "alpha", "png", "mask", "palette and alpha", "clear palette"]


@pytest.mark.parametrize("how", GAPS)
@pytest.mark.parametrize("scale", [None, SCALE], ids=["whole", "tiled"])
def test_no_data_yields_no_box(tmp_path, how, scale):
    path = with_a_gap(tmp_path, how)
    assert len(blob_detector(scale=scale).predict(path).boxes) == 8
    shadows = BlobFinder(is_object=lambda grey: grey < 0.05)
    assert len(blob_detector(shadows, scale=scale).predict(path).boxes) == 0


def test_scan_drops_any_detectors_boxes_on_no_data(tmp_path):
    found = Detections(torch.tensor([[5.0, 5, 15, 15], [60, 5, 70, 15]]), *torch.ones(2, 2))
    boxes = scan(with_a_gap(tmp_path, "mask"), lambda _: [found], tile=200).boxes
    assert boxes.tolist() == [[5, 5, 15, 15]]


@pytest.mark.parametrize("ground", [255, 0], ids=["snow", "shadow"])
def test_ground_without_a_tag_is_data_whatever_its_colour(ground):
    pixels = np.where(field(8, 8, side=2) > 128, 128, ground).astype(np.uint8)
    pixels[:, :24] = 60  # as a forest's edge
    specks = BlobFinder(is_object=lambda grey: abs(grey - 0.5) < 0.05)
    assert len(blob_detector(specks, scale=SCALE).predict(torch.from_numpy(pixels)).boxes) == 56


def test_a_large_tile_is_read_reduced_and_keeps_its_boxes_and_gaps(tmp_path, monkeypatch):
    pixels, sides, read = field(4, 4, step=1050, side=700)[:1], [], Raster.read
    pixels[..., 3150:] = 230
    path = write_raster(tmp_path / "a.tif", pixels, nodata=230, tiled=True)
    monkeypatch.setattr(Raster, "read", lambda *a: sides.append((got := read(*a)).shape[1]) or got)
    boxes = blob_detector(scale=Scale(4200), size=420).predict(path).boxes
    expected = [[x, y, x + 700, y + 700] for x in (4, 1054, 2104) for y in range(4, 4200, 1050)]
    assert np.abs(np.subtract(sorted(boxes.tolist()), expected)).max() <= 10

    write_text(tmp_path / "a.xml", ROWS["voc"](*expected[0]))
    assert max(sides) <= 1024
    samples, sides[:] = read_dataset(path).samples, []
    image, objects = Sources(samples, RGB, Scale(4200), 0, 420).load(0)
    x1, y1, x2, y2 = objects.boxes[0].round().int().tolist()
    assert (image[0, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].min(), image[0, y2 + 2, x2 + 2]) == (220, 40)
    assert max(sides) <= 1024


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        ("float32", np.finfo("float32").min),
        ("float32", 9.96921e36),
        ("float32", -999),
        ("float32", 65535),
        ("float64", np.finfo("float64").min),
        ("int16", -9999),
        ("int16", 32767),
        ("uint16", 65535),
        ("uint16", 0),
    ],
)
def test_an_untagged_fill_does_not_set_the_scaling(tmp_path, dtype, fill):
    pixels = (7000 + field(4, 4).astype(int)).astype(dtype)
    pixels[..., 72:] = fill
    bands = fit_bands([path := write_raster(tmp_path / "a.tif", pixels)])
    assert (bands.low, bands.high) == ((7040,) * 3, (7220,) * 3)
    is_bright = fill in (32767, 65535)  # as saturated ground is, so that only a tag could tell
    assert len(blob_detector(bands=bands).predict(path).boxes) == 12 + is_bright
