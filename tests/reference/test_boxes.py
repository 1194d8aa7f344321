"""The geometry of objects and detections, against shapely and torchvision."""

import math
import pickle

import numpy as np
import pytest
import shapely
import torch
from shapely.affinity import affine_transform
from torchvision.ops import batched_nms

from rsdet_reference.boxes import Detections, Objects
from tests.reference.rotated import rectangle, scattered

MAPS = [
    [[2, 0, 3], [0, 0.5, -1]],
    [[-1, 0, 90], [0, 1, 0]],
    [[0, 1, 0], [-2, 0, 7]],
    [[0.8, -0.6, 4], [0.6, 0.8, 0]],
]


def shapes(objects):
    return shapely.polygons(objects.outlines().double().numpy())


def test_corners_outlast_pickling_selecting_and_joining():
    found = Detections.of(scattered(5).corners, torch.rand(5), torch.arange(5))
    again = pickle.loads(pickle.dumps(found)).to("cpu")
    joined = Detections.join([again.select([3]), found.select(slice(1)).upright()])
    assert joined.labels.tolist() == [3, 0]
    assert torch.equal(joined.corners[0], found.corners[3])
    assert shapes(joined)[1].equals(shapely.box(*found.boxes[0].tolist()))


@pytest.mark.parametrize("matrix", MAPS)
@pytest.mark.parametrize("upright", [False, True])
def test_an_affine_map(matrix, upright):
    objects = scattered(20).upright() if upright else scattered(20)
    (a, b, c), (d, e, f) = matrix
    expected = [affine_transform(shape, [a, b, d, e, c, f]) for shape in shapes(objects)]
    moved = objects.mapped(matrix)
    assert moved.boxes.numpy() == pytest.approx(shapely.bounds(expected), abs=1e-4)
    assert (moved.corners is None) == upright
    if not upright:
        assert shapely.equals_exact(shapes(moved), expected, 1e-4).all()
        assert moved.areas().numpy() == pytest.approx(shapely.area(expected), rel=1e-4)


def test_a_clipped_box_keeps_its_angle_and_is_tight_on_what_shows():
    whole = scattered(300).shifted(-25, -25)
    parts = shapely.intersection(shapes(whole), shapely.box(0, 0, 50, 40))
    clipped, seen = whole.clipped(50, 40), shapely.area(parts) > 0
    assert (clipped.areas().numpy() > 0).tolist() == seen.tolist()
    assert 30 < seen.sum() < 270
    for row in np.flatnonzero(seen):
        sides = (whole.corners[row, 1:3] - whole.corners[row, :2]).double().numpy()
        axes = (sides / np.linalg.norm(sides, axis=1, keepdims=True)).T
        expected, actual = shapely.get_coordinates(parts[row]) @ axes, clipped.corners[row].numpy()
        assert (actual @ axes)[0] == pytest.approx(expected.min(axis=0), abs=1e-3)
        assert (actual @ axes)[2] == pytest.approx(expected.max(axis=0), abs=1e-3)


def test_a_window_goes_by_the_ship_and_not_by_its_hull():
    ships = [rectangle(100, 100, 400, 10, 45), rectangle(150, 50, 400, 10, 45)]
    seen = Objects.of(torch.stack(ships), torch.arange(2)).seen_in(80, 80, 40, 40)
    assert seen.labels.tolist() == [0]
    assert seen.sizes().tolist() == [pytest.approx([40 * math.sqrt(2), 10], abs=1e-3)]
    assert seen.centres().tolist() == [pytest.approx([20, 20], abs=1e-3)]


def test_overlaps_are_those_of_polygons():
    a, b = scattered(40), scattered(30, seed=1)
    common = shapely.area(shapely.intersection(shapes(a)[:, None], shapes(b)))
    expected = common / shapely.area(shapely.union(shapes(a)[:, None], shapes(b)))
    assert expected.max() > 0.3
    assert a.overlaps(b).numpy() == pytest.approx(expected, abs=1e-5)
    hulls = a.upright().overlaps(b.upright())
    assert torch.allclose(a.upright().oriented().overlaps(b.upright()), hulls, atol=1e-5)


def test_suppression_is_torchvisions_where_corners_are_upright():
    boxes, labels = scattered(200).boxes, torch.arange(200) % 2
    found = Detections(boxes, scores := torch.rand(200), labels).oriented().without_doubles(0.3)
    assert len(found.boxes) < 150
    assert torch.equal(found.boxes, boxes[batched_nms(boxes, scores, labels, 0.3)])


@pytest.mark.parametrize("corners", [torch.zeros(0, 4, 2), torch.ones(2, 4, 2)])
def test_no_boxes_and_boxes_without_an_area(corners):
    found = Detections.of(corners, torch.ones(len(corners)), torch.zeros(len(corners)).long())
    assert found.straightened().clipped(5, 5).areas().tolist() == [0] * len(corners)
    assert found.seen_in(0, 0, 5, 5).corners.shape == (0, 4, 2)
    assert found.overlaps(scattered(3)).tolist() == [[0] * 3] * len(corners)
    assert len(found.without_doubles(0.5).scores) == len(corners)
