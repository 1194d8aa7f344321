"""YOLOv5's box, objectness and class losses."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_reference.boxes import Objects, box_sizes
from rsdet_reference.models.ranks import shared_count
from rsdet_reference.models.yolo.assignment import Positives, assign
from rsdet_reference.models.yolo.head import decode_boxes

# By stride. Each level has four times the cells of the next, and a cell should count about alike.
_OBJECTNESS_WEIGHTS = {4: 16, 8: 4, 16: 1, 32: 0.4}


def yolo_losses(
    levels: Sequence[Tensor], anchors: Tensor, strides: Sequence[int], objects: Sequence[Objects]
) -> dict[str, Tensor]:
    """The weighted losses, in fp32. Each is a sum over the levels of that level's mean."""
    boxes, labels = (joined := Objects.join(objects)).boxes, joined.labels
    images = torch.cat([torch.full_like(o.labels, index) for index, o in enumerate(objects)])
    # On the host, which would otherwise wait for a GPU at each of the masks.
    host_boxes, host_anchors, by_level = boxes.cpu(), anchors.cpu(), []
    for level, (logits, stride) in enumerate(zip(levels, strides, strict=True)):
        found = assign(host_boxes, host_anchors[level], stride, logits.shape[2], logits.shape[3])
        found = Positives(*(part.to(boxes.device, non_blocking=True) for part in found))
        own = images[found.objects], boxes[found.objects], labels[found.objects]
        by_level.append(_level_losses(logits.float(), anchors[level], stride, found, *own))
    box, objectness, classes = torch.stack(by_level).unbind(dim=1)
    weights = torch.tensor([_OBJECTNESS_WEIGHTS[stride] for stride in strides])
    weights = weights.to(boxes.device, non_blocking=True)

    _, _, height, width, outputs = levels[0].shape
    area, per_level = height * width * strides[0] ** 2, 3 / len(levels)
    return {
        "box": box.sum() * 0.05 * per_level,
        "objectness": (objectness * weights).sum() * area / 640**2,
        "class": classes.sum() * 0.5 * (outputs - 5) / 80 * per_level,
    }


def _level_losses(
    logits: Tensor,
    anchors: Tensor,
    stride: int,
    found: Positives,
    images: Tensor,
    boxes: Tensor,
    labels: Tensor,
) -> Tensor:
    _, count, height, width, outputs = logits.shape
    _, chosen, cells = found
    slots = ((images * count + chosen) * height + cells[:, 1]) * width + cells[:, 0]
    logits = logits.reshape(-1, outputs)
    positives = logits.index_select(0, slots)

    predicted = decode_boxes(positives[:, :4], cells, anchors[chosen], stride)
    box_losses = _ciou_loss(predicted, boxes)
    # Objectness should be the box's CIoU: the best where objects share a slot, and at least 0.
    quality = logits.new_zeros(len(logits)).scatter_reduce(
        0, slots, 1 - box_losses.detach(), "amax"
    )
    classes = F.one_hot(labels, outputs - 5).float()
    class_losses = F.binary_cross_entropy_with_logits(positives[:, 5:], classes, reduction="none")
    objectness = F.binary_cross_entropy_with_logits(logits[:, 4], quality)
    return torch.stack([_mean(box_losses), objectness, _mean(class_losses)])


def _ciou_loss(a: Tensor, b: Tensor, eps: float = 1e-7) -> Tensor:
    """Zheng et al.'s, for pairs of xyxy boxes. torchvision's makes the host wait for a GPU."""
    sides_a, sides_b = box_sizes(a), box_sizes(b)
    shared = (a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])).clamp(min=0)
    common, area_a, area_b = (own[:, 0] * own[:, 1] for own in (shared, sides_a, sides_b))
    iou = common / (area_a + area_b - common + eps)
    hull = a[:, 2:].maximum(b[:, 2:]) - a[:, :2].minimum(b[:, :2])
    offset = ((a - b)[:, :2] + (a - b)[:, 2:]) / 2
    distance = offset.square().sum(dim=1) / (hull.square().sum(dim=1) + eps)
    angle_a, angle_b = (torch.atan(own[:, 0] / own[:, 1]) for own in (sides_a, sides_b))
    shape = (2 / math.pi * (angle_a - angle_b)).square()
    return 1 - iou + distance + (shape / (1 - iou + shape + eps)).detach() * shape


def _mean(values: Tensor) -> Tensor:
    """0 for no values, and still part of the graph."""
    return values.sum() / shared_count(values.numel(), values)
