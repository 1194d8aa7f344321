"""Fitting a label file's boxes to its image, and refusing those in another unit."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from rsdet_reference.config import LabelSize
from rsdet_reference.data.formats.annotations import Annotation, Box, Entry, Labels
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import Shape

_OUTSIDE = "lie outside it, as map coordinates or those of a larger image would"
_ROUNDING = 0.1  # pixels


def fitted(
    labels: Labels, entry: Entry, shape: Shape, label_size: LabelSize | None
) -> list[Annotation]:
    """An entry's annotations in the image's pixels and inside it, each once."""
    height, width = shape
    if not height:  # the image can't be opened
        return [] if labels.in_shares else list(entry.annotations)
    annotations = entry.annotations
    frame = (1, 1) if labels.in_shares else _frame(labels, entry, shape, label_size)
    if frame != shape:
        annotations = [a.scaled(width / frame[1], height / frame[0]) for a in annotations]
    kept = []
    for annotation in annotations:
        x1, y1, x2, y2 = annotation.box
        if 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height:
            kept.append(annotation)
            continue
        box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if _area(box) < _area(annotation.box) * 3 / 4:
            labels.strays.append(entry.image)
        if box[0] >= box[2] or box[1] >= box[3]:
            labels.note("Left out boxes without an area inside the image", entry.image)
            continue
        if max(-x1, -y1, x2 - width, y2 - height) > _ROUNDING:
            labels.note("Clipped boxes to the image", entry.image)
        kept.append(annotation._replace(box=box))
    once = list({(a.box, a.label, a.ignore): a for a in kept}.values())
    if len(once) < len(kept):  # rotated boxes that cross have one hull
        once = list({(_points(a), a.label, a.ignore): a for a in kept}.values())
        labels.note("Left out boxes that repeat another", entry.image, len(kept) - len(once))
    return once


def _frame(
    labels: Labels, entry: Entry, shape: Shape, label_size: LabelSize | None
) -> tuple[float, float]:
    """The height and width of the image on which the boxes were drawn."""
    stated = entry.stated_shape
    if not (stated and entry.annotations) or stated == shape or not min(stated) > 0:
        return shape
    if max(abs(a - b) for a, b in zip(stated, shape, strict=True)) <= 1:
        return shape
    right, bottom = (max(a.box[side] for a in entry.annotations) for side in (2, 3))
    fits_stated, fits_real = (right <= w + 1 and bottom <= h + 1 for h, w in (stated, shape))
    in_proportion = abs(stated[0] * shape[1] / (stated[1] * shape[0]) - 1) < 0.01
    if label_size == "stated" or (not label_size and fits_stated > fits_real and in_proportion):
        labels.note("Scaled boxes from the size that the labels state", entry.image)
        return stated
    if label_size == "real" or fits_real > fits_stated:
        labels.note("Used the real size where the labels state another", entry.image)
        return shape
    raise InputError(
        f"{entry.image} is {shape[1]} × {shape[0]} px, but its labels state {stated[1]:g} × "
        f"{stated[0]:g}. If it was resized after labelling, pass --label-size stated; if the boxes "
        "are right as they stand, pass --label-size real. rsdet check draws either"
    )


def without_other_units(labels: Labels, kept: Sequence[Sequence[Annotation]]) -> list[int]:
    """The rows of the entries that are in pixels. A few others are slips, and many a doubt."""
    if len(labels.strays) > max(2, sum(map(len, kept)) / 2):
        raise _other_unit(labels.strays[0], f"and of many others {_OUTSIDE}")
    entries, causes = labels.entries, {}
    for row, (entry, own) in enumerate(zip(entries, kept, strict=True)):
        if own and all(_area(a.box) < 1 for a in own):
            causes[row] = "are all smaller than a pixel, as shares of the image would be"
        elif 2 * len(own) < len(entry.annotations) and 2 * len(own) < _distinct(entry.annotations):
            causes[row] = _OUTSIDE
    for row, cause in causes.items():
        if 3 * len(causes) > sum(bool(entry.annotations) for entry in entries):
            raise _other_unit(entries[row].image, cause)
        what = "Left out images whose boxes are in another unit than pixels"
        labels.note_missing(what, entries[row].image, entries[row].split)
    return [row for row in range(len(entries)) if row not in causes]


def refuse_percent(labels: Labels, boxes: Tensor, shapes: Sequence[Shape]) -> None:
    ends = boxes[:, 2:].amax(dim=0).tolist() if len(boxes) >= 10 else [0]
    end_at_100 = all(90 < end <= 100 for end in ends)
    if end_at_100 and min(map(min, shapes)) >= 200 and not labels.in_shares:
        raise _other_unit(labels.entries[0].image, "and of all others end at 100, as percent would")


def _other_unit(image: Path, cause: str) -> InputError:
    return InputError(
        f"the boxes of {image} {cause}; give them in the image's pixels or, "
        "if they are right as they stand, pass --label-size real"
    )


def _distinct(annotations: Sequence[Annotation]) -> int:
    return len({a.box for a in annotations if _area(a.box)})


def _points(annotation: Annotation) -> frozenset[tuple[float, float]]:
    return frozenset(zip(annotation.outline[::2], annotation.outline[1::2], strict=True))


def _area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])
