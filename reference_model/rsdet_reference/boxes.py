"""Boxes as they pass between data, models and scoring: (N, 4), xyxy, in pixels."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

AREA_LIMITS = (32.0**2, 96.0**2)  # COCO's, between small, medium and large


class Objects(NamedTuple):
    """The true objects of one image. Labels index the class names from 0."""

    boxes: Tensor
    labels: Tensor


class Detections(NamedTuple):
    """What a detector found in one image, best first. Labels index the class names from 0."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor

    def select(self, which: Tensor | slice) -> "Detections":
        return Detections(self.boxes[which], self.scores[which], self.labels[which])


def clip_boxes(boxes: Tensor, width: float, height: float) -> Tensor:
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def objects_in(objects: Objects, left: int, top: int, width: int, height: int) -> Objects:
    """The objects that a window shows enough of, in its own pixels."""
    whole = objects.boxes - objects.boxes.new_tensor([left, top, left, top])
    boxes = clip_boxes(whole, width, height)
    # A box that fills much of the window stays, however far it goes on outside.
    largest = box_sizes(whole).minimum(whole.new_tensor([width, height]))
    kept = box_sizes(boxes).prod(dim=1) > 0.3 * largest.prod(dim=1)
    return Objects(boxes[kept], objects.labels[kept])


def rescale_boxes(boxes: Tensor, old: Sequence[int], new: Sequence[int]) -> Tensor:
    """Follow an image that is resized from one (height, width) to another."""
    return boxes * boxes.new_tensor([new[1] / old[1], new[0] / old[0]] * 2)


def box_sizes(boxes: Tensor) -> Tensor:
    """Widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]
