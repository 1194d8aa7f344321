"""Random changes to a training image. Each ends in a square image of the size asked for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as TF

from rsdet_reference.boxes import Objects, box_sizes, clip_boxes
from rsdet_reference.images import resize

Example = tuple[Tensor, Objects]


def aerial(image: Tensor, objects: Objects, size: int) -> Example:
    """A mild zoom and change of light, and one of the eight flips and quarter turns."""
    height, width = image.shape[1:]
    zoom, x, y, light = torch.rand(4).tolist()
    share = 0.75 + 0.35 * zoom
    crop_width, crop_height = max(1, round(width * share)), max(1, round(height * share))
    left, top = round(x * (width - crop_width)), round(y * (height - crop_height))
    image, objects = crop(image, objects, left, top, crop_width, crop_height)
    image, (boxes, labels) = stretch(image, objects, size)

    mirror, flip, transpose = torch.rand(3) < 0.5
    if mirror:
        image, boxes = image.flip(2), _mirrored(boxes, size)
    if flip:
        image, boxes = image.flip(1), _transposed(_mirrored(_transposed(boxes), size))
    if transpose:
        image, boxes = image.transpose(1, 2), _transposed(boxes)
    return TF.adjust_brightness(image, 0.8 + 0.4 * light), Objects(boxes, labels)


_RTDETR_STEPS = v2.Compose(
    [
        v2.RandomPhotometricDistort(p=0.5),
        v2.RandomZoomOut(fill=0),
        v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
        v2.RandomHorizontalFlip(),
    ]
)


def rtdetr(image: Tensor, objects: Objects, size: int) -> Example:
    """RT-DETR's colour jitter, zoom-out, IoU crop and mirroring."""
    boxes = tv_tensors.BoundingBoxes(objects.boxes, format="XYXY", canvas_size=image.shape[1:])
    image, boxes = _RTDETR_STEPS(image, boxes)
    boxes = clip_boxes(boxes.as_subclass(Tensor), image.shape[2], image.shape[1])
    kept = (box_sizes(boxes) > 0).all(dim=1)  # the crop flattens the boxes that it leaves out
    return stretch(image, Objects(boxes[kept], objects.labels[kept]), size)


AUGMENTATIONS: dict[str, Callable[[Tensor, Objects, int], Example]] = {
    "aerial": aerial,
    "rtdetr": rtdetr,
}


def crop(image: Tensor, objects: Objects, left: int, top: int, width: int, height: int) -> Example:
    """Cut a window, black where it overhangs. Objects that are mostly outside are dropped."""
    whole = objects.boxes - torch.tensor([left, top, left, top])
    boxes = clip_boxes(whole, width, height)
    area = box_sizes(boxes).prod(dim=1)
    # A box that fills much of the window stays, however far it goes on outside.
    kept = area > 0.3 * box_sizes(whole).prod(dim=1).clamp(max=width * height)
    return TF.crop(image, top, left, height, width), Objects(boxes[kept], objects.labels[kept])


def stretch(image: Tensor, objects: Objects, size: int) -> Example:
    height, width = image.shape[1:]
    scale = size / torch.tensor([width, height, width, height])
    return resize(image, size, size), Objects(objects.boxes * scale, objects.labels)


def _mirrored(boxes: Tensor, size: int) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(dim=1)
    return torch.stack([size - x2, y1, size - x1, y2], dim=1)


def _transposed(boxes: Tensor) -> Tensor:
    return boxes[:, [1, 0, 3, 2]]
