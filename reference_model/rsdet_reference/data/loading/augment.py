"""Random changes to a training image. Each ends in a square image of the size asked for."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as TF

from rsdet_reference.boxes import Objects
from rsdet_reference.imagery.sizing import grey_of, ground_of, resize

Example = tuple[Tensor, Objects]
Another = Callable[[], Example]  # gives a random training image


def aerial(image: Tensor, objects: Objects, size: int, _: Another) -> Example:
    """A mild zoom and change of light, and one of the eight flips and quarter turns."""
    height, width = image.shape[1:]
    zoom, x, y = torch.rand(3).tolist()
    share = 0.75 + 0.35 * zoom
    crop_width, crop_height = max(1, round(width * share)), max(1, round(height * share))
    left, top = round(x * (width - crop_width)), round(y * (height - crop_height))
    image, objects = crop(image, objects, left, top, crop_width, crop_height)
    return _turned(image, objects, size, size, transpose=bool(torch.rand(()) < 0.5))


def collage(image: Tensor, objects: Objects, size: int, another: Another) -> Example:
    """Four pieces around objects of four images, each at about the scale of a whole image.

    Aerial images are mostly empty, so this gives a step more objects and classes for its pixels.
    """
    shares = objects.upright().sizes() / torch.tensor(image.shape[:0:-1])
    if (shares > 0.5).any():  # no piece could show this object
        return aerial(image, objects, size, another)
    x, y = (size * (0.35 + 0.3 * torch.rand(2))).long().tolist()
    canvas = image.new_empty(len(image), size, size)
    examples = [(image, objects), another(), another(), another()]
    return canvas, _pasted(examples, partial(_piece, size=size), canvas, x, y)


def _pasted(
    examples: list[Example], cut: Callable[..., Example], canvas: Tensor, x: int, y: int
) -> Objects:
    """Four examples around a point, in a random order. `cut` fits each into a height and width."""
    size, placed = canvas.shape[1], []
    for example, quarter in zip(examples, torch.randperm(4).tolist(), strict=True):
        below, right = divmod(quarter, 2)
        piece, shown = cut(*example, size - y if below else y, size - x if right else x)
        height, width = piece.shape[1:]
        left, top = x if right else x - width, y if below else y - height
        canvas[:, top : top + height, left : left + width] = piece
        placed.append(shown.shifted(left, top))
    return Objects.join(placed)


def _piece(image: Tensor, objects: Objects, height: int, width: int, size: int) -> Example:
    zoom, transpose, *place = torch.rand(4).tolist()
    shape = (height, width) if transpose < 0.5 else (width, height)  # before it is turned
    whole = torch.tensor(image.shape[:0:-1])
    sides = whole * torch.tensor(shape[::-1]) / size / math.exp(0.55 * (zoom - 0.5))
    sides = sides.round().clamp(min=1).minimum(whole)
    corner = (whole - sides) * torch.tensor(place)
    if len(objects.labels):  # each of the image's classes is as likely to be the one shown
        box = objects.boxes[(1 / objects.labels.bincount()[objects.labels]).multinomial(1)[0]]
        corner = box[:2].lerp(box[2:] - sides, torch.tensor(place))
        corner = corner.clamp(min=0).minimum(whole - sides)
    image, objects = crop(image, objects, *corner.int().tolist(), *sides.int().tolist())
    return _turned(image, objects, height, width, transpose >= 0.5)


def _turned(image: Tensor, objects: Objects, height: int, width: int, transpose: bool) -> Example:
    """One of the eight flips and quarter turns, in height × width and in another light."""
    mirror, flip, light = torch.rand(3).tolist()
    if transpose:
        image, objects = image.transpose(1, 2), objects.mapped([[0, 1, 0], [1, 0, 0]])
    image, objects = stretch(image, objects, height, width)
    if mirror < 0.5:
        image, objects = _mirrored(image, objects)
    if flip < 0.5:
        image, objects = image.flip(1), objects.mapped([[1, 0, 0], [0, -1, height]])
    return _lit(image, 0.8 + 0.4 * light), objects


_RTDETR_COLOURS = v2.RandomPhotometricDistort(p=0.5)
_RTDETR_STEPS = v2.Compose(
    [
        v2.RandomZoomOut(fill=0),
        v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
        v2.RandomHorizontalFlip(),
    ]
)


def rtdetr(image: Tensor, objects: Objects, size: int, another: Another) -> Example:
    """RT-DETR's colour jitter, zoom-out, IoU crop and mirroring. It has none for rotated boxes."""
    if objects.corners is not None:
        return aerial(image, objects, size, another)
    boxes = tv_tensors.BoundingBoxes(objects.boxes, format="XYXY", canvas_size=image.shape[1:])
    image, boxes = _RTDETR_STEPS(_recoloured(image, _RTDETR_COLOURS), boxes)
    objects = Objects(boxes.as_subclass(Tensor), objects.labels).clipped(*image.shape[:0:-1])
    kept = (objects.sizes() > 0).all(dim=1)  # the crop flattens the boxes that it leaves out
    return stretch(image, objects.select(kept), size, size)


def mosaic(image: Tensor, objects: Objects, size: int, another: Another) -> Example:
    """Four images around a random point on grey, at one random scale, with HSV jitter."""
    zoom, x, y, mirror = torch.rand(4).tolist()
    x, y = round(size * (0.25 + x / 2)), round(size * (0.25 + y / 2))
    canvas = image.new_full((len(image), size, size), grey_of(image))
    examples = [(image, objects), another(), another(), another()]
    objects = _pasted(examples, partial(_random_tile, side=size * (0.5 + zoom)), canvas, x, y)
    if mirror < 0.5:
        canvas, objects = _mirrored(canvas, objects)
    return _recoloured(canvas, _HSV_JITTER), objects


_HSV_JITTER = v2.ColorJitter(brightness=0.4, saturation=0.7, hue=0.015)


def _random_tile(image: Tensor, objects: Objects, height: int, width: int, side: float) -> Example:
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
    "collage": collage,
    "mosaic": mosaic,
    "rtdetr": rtdetr,
}


def crop(image: Tensor, objects: Objects, left: int, top: int, width: int, height: int) -> Example:
    """Cut a window, black where it overhangs. Objects that are mostly outside are dropped."""
    return TF.crop(image, top, left, height, width), objects.seen_in(left, top, width, height)


def stretch(image: Tensor, objects: Objects, height: int, width: int) -> Example:
    return resize(image, height, width), objects.rescaled(image.shape[1:], (height, width))


def rotated(image: Tensor, objects: Objects) -> Example:
    """By any angle about the centre. What leaves the frame is lost, and the corners are black."""
    angle, (height, width) = 2 * math.pi * torch.rand(()).item(), image.shape[1:]
    cos, sin, x, y = math.cos(angle), math.sin(angle), width / 2, height / 2
    objects = objects.shifted(-x, -y).mapped([[cos, sin, x], [-sin, cos, y]])
    image = TF.rotate(image, math.degrees(angle), v2.InterpolationMode.BILINEAR)
    return image, objects.seen_in(0, 0, width, height)


def thinned(image: Tensor, objects: Objects, most: int) -> Example:
    """Of a crowd, only the square around one object that shows at most so many.

    The rest is painted out, as it is when a detector looks again at a part of a crowd.
    """
    if len(objects.labels) <= most:
        return image, objects
    centre = objects.centres()[torch.randint(len(objects.labels), ())]
    gaps = ((objects.centres() - centre).abs() - objects.upright().sizes() / 2).amax(dim=1)
    reach = gaps.kthvalue(most + 1).values.clamp(min=0)
    left, top = (centre - reach).ceil().clamp(min=0).int().tolist()
    right, bottom = (centre + reach).floor().int().tolist()
    shown = ground_of(image).expand_as(image).clone()
    shown[:, top:bottom, left:right] = image[:, top:bottom, left:right]
    inside = objects.select(gaps < reach).seen_in(left, top, right - left, bottom - top)
    return shown, inside.shifted(left, top)


def _lit(image: Tensor, factor: float) -> Tensor:
    return (image * factor).clamp(max=255).to(image.dtype)


def _recoloured(image: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Hue and saturation mean nothing for other bands than 8-bit RGB."""
    return change(image) if len(image) == 3 and image.dtype == torch.uint8 else image


def _mirrored(image: Tensor, objects: Objects) -> Example:
    return image.flip(2), objects.mapped([[-1, 0, image.shape[2]], [0, 1, 0]])
