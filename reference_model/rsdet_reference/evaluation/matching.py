"""Which detections lie on which objects. Every score is worked out from this one comparison."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsdet_reference.boxes import Detections, Objects, Shapes
from rsdet_reference.data import Sample

IOU = 0.5


class Pairs(NamedTuple):
    """Detections and objects, by their rows, and how much they overlap."""

    found: np.ndarray
    true: np.ndarray
    overlaps: np.ndarray

    def select(self, which: np.ndarray) -> "Pairs":
        return Pairs(*(column[which] for column in self))


@dataclass(frozen=True, eq=False)
class Comparison:
    """All images as one. Only the pairs that overlap are listed, so a scene may be of any size."""

    num_classes: int
    pixels: np.ndarray  # of each image
    found: Detections  # image by image, best first
    objects: Objects
    image_of_found: np.ndarray
    image_of_object: np.ndarray
    pairs: Pairs  # of any classes, from IOU on
    # For each detection, its best IoU with a difficult object of its class, and its largest share
    # on a crowd of its class.
    on_difficult: np.ndarray
    on_crowd: np.ndarray

    @cached_property
    def pairs_by_class(self) -> Pairs:
        found, true, _ = self.pairs
        return self.pairs.select(
            self.found.labels.numpy()[found] == self.objects.labels.numpy()[true]
        )

    @cached_property
    def matches(self) -> np.ndarray:
        """Each detection's object at IOU, or -1."""
        return greedy(self.pairs_by_class, len(self.image_of_found))

    @cached_property
    def counts(self) -> np.ndarray:
        """Whether a detection is a hit or a false alarm. Others lie on ignored objects."""
        return (self.matches >= 0) | (np.maximum(self.on_difficult, self.on_crowd) < IOU)

    @cached_property
    def best_first(self) -> np.ndarray:
        return np.argsort(-self.found.scores.double().numpy(), kind="stable")


def compare(samples: Sequence[Sample], found: Sequence[Detections], num_classes: int) -> Comparison:
    """Rotated detections are scored against rotated objects, and upright ones against hulls."""
    if any(own.corners is not None for own in found):
        samples = [sample.as_oriented() for sample in samples]
    found = [
        own.to("cpu").double().select(own.scores.cpu().argsort(descending=True, stable=True))
        for own in found
    ]
    objects = [sample.objects.double() for sample in samples]
    pairs, on_difficult, on_crowd, starts = [], [], [], (0, 0)
    for sample, own, true in zip(samples, found, objects, strict=True):
        rows, columns, overlaps = _overlapping(own, true)
        pairs.append((rows + starts[0], columns + starts[1], overlaps))
        starts = starts[0] + len(own.labels), starts[1] + len(true.labels)
        on_difficult.append(_best_overlaps(own, sample.difficult_objects, as_share=False))
        on_crowd.append(_best_overlaps(own, sample.crowds(num_classes), as_share=True))
    return Comparison(
        num_classes,
        np.array([math.prod(sample.shape) for sample in samples]),
        Detections.join(found),
        Objects.join(objects),
        _images_of(found),
        _images_of(objects),
        Pairs(*map(np.concatenate, zip(*pairs, strict=True))),
        np.concatenate(on_difficult),
        np.concatenate(on_crowd),
    )


def greedy(pairs: Pairs, count: int, last: np.ndarray | None = None) -> np.ndarray:
    """For each of `count` detections in turn, the free object that it overlaps most, or -1.

    The pairs that `last` marks are taken only where a detection has no other.
    """
    keys = (-pairs.true, -pairs.overlaps, *([] if last is None else [last]), pairs.found)
    found, true, _ = pairs.select(np.lexsort(keys))
    matches = np.full(count, -1)
    while len(found):
        # A pair that comes first for both its sides is settled, so each round settles nearly all.
        a, b = (np.unique(side, return_index=True)[1] for side in (found, true))
        firsts = np.intersect1d(a, b, assume_unique=True)
        matches[found[firsts]] = true[firsts]
        free = (matches[found] < 0) & ~np.isin(true, true[firsts])
        found, true = found[free], true[free]
    return matches


def _overlapping(found: Detections, objects: Objects, as_share: bool = False) -> Pairs:
    """By their IoU, or by the share of the detection that lies on the object."""
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    own, theirs = found.areas(), objects.areas()
    for rows, columns, common in found.meetings(objects):
        overlaps = common / (own[rows] if as_share else own[rows] + theirs[columns] - common)
        parts.append(tuple(part[overlaps >= IOU].numpy() for part in (rows, columns, overlaps)))  # type: ignore[arg-type]
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _best_overlaps(found: Detections, ignored: Objects, as_share: bool) -> np.ndarray:
    best = np.zeros(len(found.labels))
    if len(ignored.labels):
        rows, columns, overlaps = _overlapping(found, ignored.double(), as_share)
        alike = found.labels.numpy()[rows] == ignored.labels.numpy()[columns]
        np.maximum.at(best, rows[alike], overlaps[alike])
    return best


def _images_of(parts: Sequence[Shapes]) -> np.ndarray:
    return np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
