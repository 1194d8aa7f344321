"""The losses, against their papers' formulas in plain Python."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rsdet_blocks.losses import matchability_loss, nwd_loss, varifocal_loss

BOXES = st.tuples(*[st.floats(0, 100)] * 2, *[st.floats(0, 30)] * 2)  # centre and size


def corners(x, y, width, height):
    return torch.tensor([x - width / 2, y - height / 2, x + width / 2, y + height / 2], dtype=float)


@given(BOXES, BOXES, st.floats(1, 50))
def test_nwd_compares_the_boxes_as_gaussians(a, b, size):
    distance = math.dist(*((x, y, width / 2, height / 2) for x, y, width, height in (a, b)))
    found = nwd_loss(corners(*a), corners(*b), object_size=size)
    assert found.item() == pytest.approx(1 - math.exp(-distance / size), abs=1e-9)


def test_nwd_has_a_gradient_for_equal_boxes_and_for_distant_ones():
    boxes = torch.tensor([[0.0, 0, 4, 4], [20, 0, 24, 4]], requires_grad=True)
    nwd_loss(boxes, boxes[0].detach(), "sum").backward()
    assert boxes.grad.sign().tolist() == [[0, 0, 0, 0], [1, 0, 1, 0]]


@given(st.floats(-8, 8), st.floats(0, 1), st.booleans())
def test_the_class_losses(logit, iou, matched):
    p, q = 1 / (1 + math.exp(-logit)), iou * matched

    def entropy(target):
        return -target * math.log(p) - (1 - target) * math.log(1 - p)

    expected = {
        varifocal_loss: q * entropy(q) if matched else 0.75 * p**2 * entropy(0),
        matchability_loss: entropy(q**1.5) if matched else p**1.5 * entropy(0),
    }
    scores = torch.tensor([logit, q], dtype=float)
    for loss, value in expected.items():
        assert loss(*scores, matched=torch.tensor(matched)).item() == pytest.approx(value)
        if q > 0 or not matched:
            assert loss(*scores).item() == pytest.approx(value)


@pytest.mark.parametrize("loss", [nwd_loss, varifocal_loss, matchability_loss])
def test_reductions_precision_and_wrong_input(loss):
    a, b = torch.rand(2, 3, 4).half()
    each = loss(a.float(), b.float())
    assert_close(loss(a, b), each)
    assert_close(loss(a, b, reduction="sum"), each.sum())
    assert_close(loss(a, b, reduction="mean"), each.mean())
    assert loss(a[:0], b[:0], reduction="mean") == 0
    with pytest.raises(ValueError, match="reduction must be"):
        loss(a, b, reduction="max")
    with pytest.raises(ValueError, match=r"got \(3, 4\).* \(3, 2\)"):
        loss(a, b[:, :2])


@pytest.mark.parametrize("loss", [matchability_loss, varifocal_loss])
def test_whatever_is_no_match_learns_to_score_zero(loss):
    logits, ious = torch.randn(4), torch.tensor([0.5, 0.3, -0.2, math.nan])
    expected = loss(logits, torch.tensor([0.5, 0, 0, 0]))
    assert_close(loss(logits, ious, matched=torch.tensor([1, 0, 0, 0])), expected)
    assert_close(loss(logits, ious)[2:], expected[2:])
