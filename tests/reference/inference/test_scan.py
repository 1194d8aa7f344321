"""With a perfect detector, every object comes out once and whole."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from rsdet_reference import Detections, InputError, read_dataset, scan
from tests.reference.rasters import write_raster


def scan_layout(boxes, shape, tile, overlap, labels=None, least_share=0, change=lambda d: d):
    """The scene's two bands hold each pixel's position, from which the detector knows its tile."""
    boxes = torch.as_tensor(boxes).float()
    labels = torch.zeros(len(boxes)).long() if labels is None else labels

    def detect(pixels):
        corner = pixels[:, 0, 0].flip(0).repeat(2)
        parts = (boxes - corner).clamp(min=0).minimum(torch.tensor(pixels.shape[:0:-1] * 2))
        share = (parts[:, 2:] - parts[:, :2]).prod(1) / (boxes[:, 2:] - boxes[:, :2]).prod(1)
        return change(Detections(parts, share, labels).select(share > least_share))

    scene = torch.from_numpy(np.indices(shape, np.int16))
    return scan(scene, lambda tiles: [detect(pixels) for pixels in tiles], tile, overlap)


def assert_each_once(found, boxes):
    expected = sorted(torch.as_tensor(boxes).float().tolist())
    torch.testing.assert_close(torch.tensor(sorted(found.boxes.tolist())), torch.tensor(expected))


@pytest.mark.parametrize(
    "boxes",
    [
        [[70, 10, 110, 30]],
        [[70, 70, 110, 110]],
        [[80, 80, 100, 100]],
        [[20, 20, 280, 230], [85, 85, 95, 95], [75, 120, 105, 130]],
        [[60, 10, 90, 30], [90, 10, 120, 30], [60, 30, 100, 50], [100, 30, 130, 50]],
        [[0, 0, 300, 250]],
        [[10, 90, 290, 95], [90, 10, 95, 240]],
        [[70, 10, 110, 50], [72, 12, 112, 52], [74, 14, 114, 54]],
    ],
    ids=["seam", "corner", "on the edges", "nested", "touching", "whole", "crossing", "crowded"],
)
def test_hard_cases(boxes):
    assert_each_once(scan_layout(boxes, (250, 300), 100, 20), boxes)


@given(st.integers(0, 10**6), st.integers(50, 130), st.sampled_from([0.1, 0.2, 0.5, 0.7]))
def test_random_layouts(seed, tile, share):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 280, (40, 2))
    boxes = np.hstack([corners, (corners + random.uniform(3, 45, (40, 2))).clip(max=300)])
    found = scan_layout(boxes, (300, 300), tile, int(tile * share))
    assert len(found.boxes) == 40
    assert box_iou(torch.tensor(boxes).float(), found.boxes).amax(dim=1).min() > 0.999


def test_without_overlap_fragments_still_join():
    boxes = [[70, 10, 110, 30], [90, 90, 210, 110]]
    assert_each_once(scan_layout(boxes, (200, 300), 100, 0), boxes)


@pytest.mark.parametrize(("tile", "overlap"), [(640, 128), (320, 64), (200, 50)])
def test_the_harbour(real_data, tile, overlap):
    harbour = read_dataset(real_data / "dota").samples[0]
    found = scan_layout(harbour.boxes, harbour.shape, tile, overlap, harbour.labels)
    assert_each_once(found, harbour.boxes)


def test_a_detector_that_is_unsteady_and_doubts_slivers():
    def shake(found):
        return found._replace(boxes=found.boxes + torch.rand_like(found.boxes) * 2 - 1)

    corners = torch.cartesian_prod(torch.arange(5, 560, 37), torch.arange(5, 560, 37)).float()
    boxes = torch.cat([corners, corners + 28], dim=1)
    found = scan_layout(boxes, (600, 600), 128, 32, least_share=0.1, change=shake)
    assert len(found.boxes) == len(boxes)
    assert box_iou(boxes, found.boxes).amax(dim=1).min() > 0.75
    assert (found.scores.diff() <= 0).all()


def test_classes_stay_apart():
    boxes = [[70, 10, 110, 30]] * 2
    found = scan_layout(boxes, (100, 180), 100, 20, torch.tensor([0, 1]))
    assert_each_once(found, boxes)
    assert sorted(found.labels.tolist()) == [0, 1]


@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 0), ("float32", np.nan), ("uint8", None)])
def test_a_raster_comes_in_batches_of_its_own_type_without_blank_tiles(tmp_path, dtype, nodata):
    pixels, calls = np.full((4, 100, 600), nodata or 0, dtype), []  # in uint8 band 4 is alpha
    pixels[:, 50, 250:] = 200

    def detect(tiles):
        calls.append([(tile.shape, tile.dtype) for tile in tiles])
        return [Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0))] * len(tiles)

    found = scan(write_raster(tmp_path / "a.tif", pixels, nodata=nodata), detect, 100, 0, batch=3)
    assert calls == [[((4, 100, 100), getattr(torch, dtype))] * count for count in (3, 1)]
    assert found.boxes.shape == (0, 4)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="overlap must be"):
        scan(np.zeros((9, 9)), list, tile=100, overlap=100)
    with pytest.raises(InputError, match="0 results for 1 tiles"):
        scan(np.zeros((9, 9)), lambda _: [])
