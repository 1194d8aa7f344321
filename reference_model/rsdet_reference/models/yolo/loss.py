"""YOLOv5's box, objectness and class losses."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import complete_box_iou_loss

from rsdet_reference.boxes import Objects
from rsdet_reference.models.ranks import shared_count
from rsdet_reference.models.yolo.assignment import assign
from rsdet_reference.models.yolo.head import decode_boxes

_OBJECTNESS_WEIGHTS = {3: (4, 1, 0.4), 4: (4, 1, 0.25, 0.06)}  # by level, finest first


def yolo_losses(
    levels: Sequence[Tensor], anchors: Tensor, strides: Sequence[int], objects: Sequence[Objects]
) -> dict[str, Tensor]:
    """The weighted losses, in fp32. Each is a sum over the levels of that level's mean."""
    boxes, labels = (joined := Objects.join(objects)).boxes, joined.labels
    images = torch.cat([torch.full_like(o.labels, index) for index, o in enumerate(objects)])
    by_level = [
        _level_losses(logits.float(), level_anchors, stride, images, boxes, labels)
        for logits, level_anchors, stride in zip(levels, anchors, strides, strict=True)
    ]
    box, objectness, classes = torch.stack(by_level).unbind(dim=1)
    objectness = objectness * objectness.new_tensor(_OBJECTNESS_WEIGHTS[len(levels)])

    _, _, height, width, outputs = levels[0].shape
    area, per_level = height * width * strides[0] ** 2, 3 / len(levels)
    return {
        "box": box.sum() * 0.05 * per_level,
        "objectness": objectness.sum() * area / 640**2 * per_level,
        "class": classes.sum() * 0.5 * (outputs - 5) / 80 * per_level,
    }


def _level_losses(
    logits: Tensor, anchors: Tensor, stride: int, images: Tensor, boxes: Tensor, labels: Tensor
) -> Tensor:
    _, count, height, width, outputs = logits.shape
    objects, chosen, cells = assign(boxes, anchors, stride, height, width)
    slots = ((images[objects] * count + chosen) * height + cells[:, 1]) * width + cells[:, 0]
    logits = logits.reshape(-1, outputs)
    positives = logits.index_select(0, slots)

    predicted = decode_boxes(positives[:, :4], cells, anchors[chosen], stride)
    box_losses = complete_box_iou_loss(predicted, boxes[objects])
    # Objectness should be the box's CIoU: the best where objects share a slot, and at least 0.
    quality = logits.new_zeros(len(logits)).scatter_reduce(
        0, slots, 1 - box_losses.detach(), "amax"
    )
    classes = F.one_hot(labels[objects], outputs - 5).float()
    class_losses = F.binary_cross_entropy_with_logits(positives[:, 5:], classes, reduction="none")
    objectness = F.binary_cross_entropy_with_logits(logits[:, 4], quality)
    return torch.stack([_mean(box_losses), objectness, _mean(class_losses)])


def _mean(values: Tensor) -> Tensor:
    """0 for no values, and still part of the graph."""
    return values.sum() / shared_count(values.numel(), values)
