"""Which anchors in which cells answer for which objects."""

from typing import NamedTuple

import torch
from torch import Tensor

from rsdet_reference.boxes import box_sizes
from rsdet_reference.models.yolo.anchors import within_factor


class Positives(NamedTuple):
    objects: Tensor  # (P,) indices
    anchors: Tensor  # (P,) indices
    cells: Tensor  # (P, 2) as x, y


def assign(boxes: Tensor, anchors: Tensor, stride: int, height: int, width: int) -> Positives:
    """On one level: each anchor of a like size, in the box's cell and its two nearest ones."""
    objects, chosen = within_factor(box_sizes(boxes), anchors).nonzero(as_tuple=True)
    centres = (boxes[objects, :2] + boxes[objects, 2:]) / (2 * stride)
    own = centres.floor()
    nearer = (centres - own - 0.5).sign()  # 0 in the very middle, where neither is nearer
    steps = nearer * torch.tensor([[[0, 0]], [[1, 0]], [[0, 1]]], device=boxes.device)
    cells = (own + steps).long()

    kept = ((cells >= 0) & (cells < cells.new_tensor([width, height]))).all(dim=-1)
    kept[1:] &= steps[1:].any(dim=-1)
    return Positives(objects.expand(3, -1)[kept], chosen.expand(3, -1)[kept], cells[kept])
