"""The DETR's ways to hold a box."""

import pytest
import torch
from torch.testing import assert_close

from rsdet_blocks.query_boxes import around
from rsdet_reference.boxes import Objects
from rsdet_reference.models.detr.coder import NormalizedBoxCoder, RelativeCoder
from rsdet_reference.models.detr.oriented_coder import OrientedCoder
from tests.reference.rotated import rectangle, scattered

SIDES = torch.tensor([320.0, 192])
ORIENTED = OrientedCoder(SIDES)


def code_of(*corners):
    return ORIENTED.encode(Objects.of(torch.stack(corners), torch.zeros(len(corners))))


@pytest.mark.parametrize("kind", [NormalizedBoxCoder, RelativeCoder, OrientedCoder])
def test_boxes_come_back_and_zero_steps_change_nothing(kind):
    coder, objects = kind(SIDES), scattered(50).shifted(40, 40)
    objects = objects if kind is OrientedCoder else objects.upright()
    boxes = coder.encode(objects)
    back = Objects.of(coder.decode(coder.moved(boxes, torch.zeros_like(boxes))), objects.labels)
    assert back.overlaps(objects).diagonal().min() > 0.999
    fit = coder.fit(boxes, boxes)
    assert fit.distance.max() < 1e-4
    assert fit.overlap.min() > 0.99


def test_a_relative_error_is_the_same_at_any_size_of_box_and_input():
    def fit(zoom, sides):
        coder, boxes = RelativeCoder(sides), torch.tensor([[10.0, 10, 18, 14], [11, 9, 20, 15]])
        return coder.fit(*coder.encode(Objects(zoom * boxes, torch.zeros(2))))

    assert_close(fit(1, SIDES), fit(7, 3 * SIDES.flip(0)))


@pytest.mark.parametrize("width", [10, 39.9, 40])
def test_every_way_to_write_a_rectangle_is_one_code(width):
    corners = rectangle(50, 60, 40, width, 25)
    codes = code_of(*(own.roll(n, 0) for own in (corners, corners.flip(0)) for n in range(4)))
    assert_close(codes, codes[:1].expand_as(codes), rtol=0, atol=1e-4)


@pytest.mark.parametrize("width", [10, 40])
def test_the_loss_has_no_jump_at_any_angle(width):
    boxes = code_of(*(rectangle(50, 60, 40, width, degrees) for degrees in range(-10, 371)))
    for part in ORIENTED.fit(boxes, code_of(rectangle(52, 60, 40, width, 179))):
        assert part.diff().abs().max() < 0.06
    turned = code_of(*(rectangle(50, 60, 40, width, degrees) for degrees in (0, 45)))
    assert ORIENTED.distance(*turned) > 0.3  # also for a square, whose Gaussian is round


def test_a_box_that_passes_through_a_square_keeps_its_angle():
    shapes = [rectangle(50, 60, 40, width, 30) for width in torch.linspace(38, 42, 41).tolist()]
    boxes, true = code_of(*shapes), Objects.of(torch.stack(shapes), torch.zeros(41))
    assert boxes.diff(dim=0).abs().max() < 0.01
    found = Objects.of(ORIENTED.decode(boxes + 0.01 * torch.randn_like(boxes)), true.labels)
    assert found.overlaps(true).diagonal().min() > 0.85


def test_the_gaussian_overlap_follows_that_of_polygons():
    objects = scattered(60, side=40)
    boxes, exact = ORIENTED.encode(objects), objects.overlaps(objects)
    overlaps, _ = ORIENTED.overlaps(boxes[:, None], boxes)
    assert ORIENTED.overlaps(boxes, boxes + torch.eye(7)[0] * 500)[0].eq(0).all()  # and no less
    assert torch.corrcoef(torch.stack([overlaps.flatten(), exact.flatten()]))[0, 1] > 0.95


def test_sampling_points_lie_along_a_rotated_box():
    corners = rectangle(100, 90, 80, 8, 45)
    offsets = 0.7 * (torch.rand(200, 2) - 0.5)
    points = around(ORIENTED.as_shares(code_of(corners)), offsets) * SIDES - torch.tensor([100, 90])
    along, across = (points @ torch.tensor([[1.0, -1], [1, 1]]) / 2**0.5).abs().amax(dim=0)
    assert 25 < along < 40
    assert across < 4
