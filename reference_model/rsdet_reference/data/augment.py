"""Random changes to a training image. Each ends in a square image of the size asked for."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as TF

from rsdet_reference.boxes import Objects, box_sizes, clip_boxes, objects_in, rescale_boxes
from rsdet_reference.imagery.sizing import grey_of, resize

Example = tuple[Tensor, Objects]
Another = Callable[[], Example]  # gives a random training image


def aerial(image: Tensor, objects: Objects, size: int, _: Another) -> Example:
    """A mild zoom and change of light, and one of the eight flips and quarter turns."""
    height, width = image.shape[1:]
    zoom, x, y, light = torch.rand(4).tolist()
    share = 0.75 + 0.35 * zoom
    crop_width, crop_height = max(1, round(width * share)), max(1, round(height * share))
    left, top = round(x * (width - crop_width)), round(y * (height - crop_height))
    image, objects = crop(image, objects, left, top, crop_width, crop_height)
    image, (boxes, labels) = stretch(image, objects, size, size)

    mirror, flip, transpose = torch.rand(3) < 0.5
    if mirror:
        image, boxes = image.flip(2), _mirrored(boxes, size)
    if flip:
        image, boxes = image.flip(1), _transposed(_mirrored(_transposed(boxes), size))
    if transpose:
        image, boxes = image.transpose(1, 2), _transposed(boxes)
    return _lit(image, 0.8 + 0.4 * light), Objects(boxes, labels)


_RTDETR_COLOURS = v2.RandomPhotometricDistort(p=0.5)
_RTDETR_STEPS = v2.Compose(
    [
        v2.RandomZoomOut(fill=0),
        v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
        v2.RandomHorizontalFlip(),
    ]
)


def rtdetr(image: Tensor, objects: Objects, size: int, _: Another) -> Example:
    """RT-DETR's colour jitter, zoom-out, IoU crop and mirroring."""
    boxes = tv_tensors.BoundingBoxes(objects.boxes, format="XYXY", canvas_size=image.shape[1:])
    image, boxes = _RTDETR_STEPS(_recoloured(image, _RTDETR_COLOURS), boxes)
    boxes = clip_boxes(boxes.as_subclass(Tensor), image.shape[2], image.shape[1])
    kept = (box_sizes(boxes) > 0).all(dim=1)  # the crop flattens the boxes that it leaves out
    return stretch(image, Objects(boxes[kept], objects.labels[kept]), size, size)


def mosaic(image: Tensor, objects: Objects, size: int, another: Another) -> Example:
    """Four images around a random point on grey, at one random scale, with HSV jitter."""
    zoom, x, y, mirror = torch.rand(4).tolist()
    x, y = round(size * (0.25 + x / 2)), round(size * (0.25 + y / 2))
    canvas = image.new_full((len(image), size, size), grey_of(image))
    examples, placed = [(image, objects), another(), another(), another()], []
    for example, quarter in zip(examples, torch.randperm(4).tolist(), strict=True):
        below, right = divmod(quarter, 2)
        room = (size - y if below else y, size - x if right else x)
        tile, (boxes, labels) = _random_tile(*example, size * (0.5 + zoom), *room)
        height, width = tile.shape[1:]
        left, top = x if right else x - width, y if below else y - height
        canvas[:, top : top + height, left : left + width] = tile
        placed.append(Objects(boxes + torch.tensor([left, top, left, top]), labels))

    boxes, labels = (torch.cat(parts) for parts in zip(*placed, strict=True))
    if mirror < 0.5:
        canvas, boxes = canvas.flip(2), _mirrored(boxes, size)
    return _recoloured(canvas, _HSV_JITTER), Objects(boxes, labels)


_HSV_JITTER = v2.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015)


def _random_tile(image: Tensor, objects: Objects, side: float, height: int, width: int) -> Example:
    """As much as fits into height × width of the image, scaled to `side` on its longer side."""
    scale = side / max(image.shape[1:])
    rows = min(image.shape[1], max(1, int(height / scale)))
    columns = min(image.shape[2], max(1, int(width / scale)))
    top = int(torch.randint(image.shape[1] - rows + 1, ()))
    left = int(torch.randint(image.shape[2] - columns + 1, ()))
    height = min(height, max(1, round(rows * scale)))
    width = min(width, max(1, round(columns * scale)))
    return stretch(*crop(image, objects, left, top, columns, rows), height, width)


AUGMENTATIONS: dict[str, Callable[[Tensor, Objects, int, Another], Example]] = {
    "aerial": aerial,
    "mosaic": mosaic,
    "rtdetr": rtdetr,
}


def crop(image: Tensor, objects: Objects, left: int, top: int, width: int, height: int) -> Example:
    """Cut a window, black where it overhangs. Objects that are mostly outside are dropped."""
    return TF.crop(image, top, left, height, width), objects_in(objects, left, top, width, height)


def stretch(image: Tensor, objects: Objects, height: int, width: int) -> Example:
    boxes = rescale_boxes(objects.boxes, image.shape[1:], (height, width))
    return resize(image, height, width), Objects(boxes, objects.labels)


def _lit(image: Tensor, factor: float) -> Tensor:
    return (image * factor).clamp(max=255).to(image.dtype)


def _recoloured(image: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Hue and saturation mean nothing for other bands than 8-bit RGB."""
    return change(image) if len(image) == 3 and image.dtype == torch.uint8 else image


def _mirrored(boxes: Tensor, size: int) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(dim=1)
    return torch.stack([size - x2, y1, size - x1, y2], dim=1)


def _transposed(boxes: Tensor) -> Tensor:
    return boxes[:, [1, 0, 3, 2]]
