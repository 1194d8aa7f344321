"""From what a reader gives, and each image's header, to a `Dataset`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rsdet_reference import polygons
from rsdet_reference.config import LabelSize
from rsdet_reference.data.dataset import Dataset, Problem
from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.cleaning import fitted, refuse_percent, without_other_units
from rsdet_reference.data.sample import Sample
from rsdet_reference.errors import InputError
from rsdet_reference.imagery.header import Header, read_header
from rsdet_reference.text import folded

UNOPENED = "Images that can't be opened"
_UPRIGHT = 0.999  # a rectangle that fills this much of its hull is upright but for rounding


def assemble(labels: Labels, format: str, label_size: LabelSize | None) -> Dataset:
    if not labels.classes:  # first, so that rows which differ only in a name's case are repeats
        _number_the_classes(labels)
    entries = labels.entries
    headers = [_header(labels, entry) for entry in entries]
    kept = [fitted(labels, e, h.shape, label_size) for e, h in zip(entries, headers, strict=True)]
    if label_size != "real":
        in_pixels = without_other_units(labels, kept)
        entries, headers = [entries[row] for row in in_pixels], [headers[row] for row in in_pixels]
        kept = [kept[row] for row in in_pixels]

    # Three tensors in all, since making small ones would take most of the time.
    flat, counts = [a for annotations in kept for a in annotations], list(map(len, kept))
    columns = (
        torch.tensor([a.box for a in flat], dtype=torch.float32).reshape(-1, 4),
        torch.tensor([a.label or 0 for a in flat], dtype=torch.int64),
        torch.tensor([bool(a.ignore) for a in flat], dtype=torch.bool),
    )
    if label_size != "real":
        refuse_percent(labels, columns[0], [header.shape for header in headers])
    parts = zip(*(column.split(counts) for column in columns), strict=True)
    rotated = _corners(flat, columns[0], counts, headers)
    samples = [
        Sample(
            entry.image,
            boxes,
            class_labels,
            ignore,
            entry.split or "train",
            header.shape,
            any_class=[row for row, a in enumerate(annotations) if a.label is None],
            id=entry.id,
            difficult=[row for row, a in enumerate(annotations) if a.ignore == "difficult"],
            place=header.place,
            glimpse=header.glimpse,
            corners=corners,
        )
        for entry, header, annotations, (boxes, class_labels, ignore), corners in zip(
            entries, headers, kept, parts, rotated, strict=True
        )
    ]
    problems = [Problem(*item) for item in labels.problems.items()]
    names, ids = list(labels.classes.values()), list(labels.classes)
    own_split = any(entry.split for entry in entries)
    return Dataset(labels.path, format, names, ids, samples, problems, own_split, labels.missing)


def _corners(
    flat: Sequence[Annotation], boxes: Tensor, counts: list[int], headers: Sequence[Header]
) -> list[Tensor | None]:
    """Each image's rectangles, or None where all of its labels are upright."""
    rows = np.flatnonzero([bool(a.corners) for a in flat])
    aspects = np.repeat([h.place.aspect if h.place else 1 for h in headers], counts)[rows]
    found = polygons.rectangles_around([a.corners for a in flat if a.corners], aspects)
    hulls = polygons.areas_of(polygons.corners_of(polygons.hulls_of(found)))
    turned = (polygons.areas_of(found) < _UPRIGHT * hulls).numpy()
    if not turned.any():
        return [None] * len(counts)
    rows, found = rows[turned], found[turned]
    images = np.repeat(np.arange(len(counts)), counts)[rows]
    ends = np.array([header.shape[::-1] for header in headers])[images]
    cut = ((found.numpy() < 0) | (found.numpy() > ends[:, None])).any(axis=(1, 2)) & ends.all(1)
    found[cut] = polygons.tightened(found[cut], np.hstack([0 * ends, ends])[cut])[0]
    corners, rotated = polygons.corners_of(boxes), set(images.tolist())
    corners[rows] = found.float()
    return [own if image in rotated else None for image, own in enumerate(corners.split(counts))]


def _number_the_classes(labels: Labels) -> None:
    """In the order of the alphabet, from 1. Names that differ only in case are one class."""
    spellings = {str(a.label) for entry in labels.entries for a in entry.annotations}
    names = {folded(name): name for name in sorted(spellings)}
    index = {key: label for label, key in enumerate(sorted(names))}
    labels.classes = {label + 1: names[key] for key, label in index.items()}
    for own in (entry.annotations for entry in labels.entries):
        own[:] = [Annotation(a.box, index[folded(a.label)], a.ignore, a.corners) for a in own]


def _header(labels: Labels, entry: Entry) -> Header:
    try:
        return read_header(entry.image)
    except (InputError, OSError):
        # It stays, to be refused where it is used: a test split must not shrink unseen.
        labels.note(UNOPENED, entry.image)
        return Header((0, 0), None, 0)
