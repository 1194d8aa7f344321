"""Arithmetic on upright boxes as (centre x, centre y, width, height), for the coders."""

import torch
from torch import Tensor


def to_corners(boxes: Tensor) -> Tensor:
    centre, size = boxes.chunk(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def from_corners(corners: Tensor) -> Tensor:
    low, high = corners.chunk(2, dim=-1)
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def to_logits(boxes: Tensor) -> Tensor:
    return (boxes.clamp(min=1e-5) / (1 - boxes).clamp(min=1e-5)).log()


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Overlaps of boxes whose leading axes broadcast. One of each pair must have an area."""
    (a_low, a_high), (b_low, b_high) = to_corners(a).chunk(2, -1), to_corners(b).chunk(2, -1)
    shared = _area((a_high.minimum(b_high) - a_low.maximum(b_low)).clamp(min=0))
    hull = _area(a_high.maximum(b_high) - a_low.minimum(b_low))
    union = _area(a[..., 2:]) + _area(b[..., 2:]) - shared
    iou = shared / union
    return iou, iou - (hull - union) / hull


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]
