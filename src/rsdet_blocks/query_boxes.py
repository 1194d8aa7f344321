"""The boxes of a DETR's queries: (centre x, centre y, width, height), as shares of the image.

A turned box has six numbers: its centre, and then the x and y of each of its two sides as vectors.
"""

import torch
from torch import Tensor


def check_boxes(boxes: Tensor, sizes: tuple[int, ...] = (4, 6)) -> None:
    if not isinstance(boxes, Tensor):
        raise TypeError(f"boxes must be a tensor, got a {type(boxes).__name__}")
    if boxes.ndim != 3 or (not torch.jit.is_tracing() and boxes.shape[2] not in sizes):
        expected = f"(batch, queries, {' or '.join(map(str, sizes))})"
        raise ValueError(f"boxes must have the shape {expected}, got {tuple(boxes.shape)}")


def around(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Points as shares of the image, from offsets in units of each box's own sides."""
    centre, *sides = boxes.split(2, dim=-1)
    if len(sides) == 1:
        return centre + offsets * sides[0]
    return centre + offsets[..., :1] * sides[0] + offsets[..., 1:] * sides[1]


def pairwise_iou(boxes: Tensor) -> Tensor:
    """(B, Q, Q), for upright boxes. It is NaN between two that have no area."""
    # With x and y as planes, since a CPU can't vectorise over a last axis of two.
    centre, size = boxes.transpose(1, 2).contiguous().chunk(2, dim=1)
    low, high = centre - size / 2, centre + size / 2
    sides = high[..., None].minimum(high[:, :, None]) - low[..., None].maximum(low[:, :, None])
    sides, areas = sides.clamp(min=0), size[:, 0] * size[:, 1]
    shared = sides[:, 0] * sides[:, 1]
    return shared / (areas[:, :, None] + areas[:, None] - shared)
