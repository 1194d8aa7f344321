"""What a format's reader gives, and how that becomes a `Dataset`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from rsdet_reference.data.dataset import Dataset, Problem, Sample, Split, name_within
from rsdet_reference.errors import InputError
from rsdet_reference.imagery.header import image_shape
from rsdet_reference.text import folded

UNOPENED = "Images that can't be opened"


class Annotation(NamedTuple):
    box: Sequence[float]
    label: int | str | None  # an index, a name where the format lists none, or None for any class
    ignore: bool = False


class Entry(NamedTuple):
    """One image, as its labels describe it."""

    image: Path
    annotations: Sequence[Annotation]
    split: Split | None
    stated_shape: tuple[float, float] | None = None  # height and width
    id: int | str | None = None


@dataclass
class Labels:
    path: Path
    classes: dict[int, str] = field(default_factory=dict)  # by id; empty if annotations name them
    entries: list[Entry] = field(default_factory=list)
    in_shares: bool = False  # boxes are shares of the image, not pixels
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def note(self, what: str, file: Path | str) -> None:
        self.problems[what].append(name_within(self.path, file) if isinstance(file, Path) else file)

    def as_dataset(self, format: str) -> Dataset:
        """Read each image's header, and fit its boxes to it."""
        classes = self.classes or self._named_classes()
        index = {folded(name): label for label, name in enumerate(classes.values())}
        shapes = [self._shape(entry) for entry in self.entries]
        kept = list(map(self._inside, self.entries, shapes))

        # Three tensors in all, since making small ones would take most of the time.
        flat, counts = [a for annotations in kept for a in annotations], list(map(len, kept))
        labels = [index[folded(a.label)] if isinstance(a.label, str) else a.label for a in flat]
        columns = (
            torch.tensor([a.box for a in flat], dtype=torch.float32).reshape(-1, 4),
            torch.tensor([label or 0 for label in labels], dtype=torch.int64),
            torch.tensor([a.ignore for a in flat], dtype=torch.bool),
        )
        parts = zip(*(column.split(counts) for column in columns), strict=True)
        samples, own_split = [], any(entry.split for entry in self.entries)
        for entry, shape, annotations, part in zip(self.entries, shapes, kept, parts, strict=True):
            regions = [row for row, a in enumerate(annotations) if a.label is None]
            split = entry.split or "train"
            if own_split and not entry.split:
                self.note("Took as training images those that lie in no named split", entry.image)
            samples.append(Sample(entry.image, *part, split, shape, regions, entry.id))  # type: ignore[call-arg]

        problems = [Problem(*item) for item in self.problems.items()]
        names, ids = list(classes.values()), list(classes)
        return Dataset(self.path, format, names, ids, samples, problems, own_split)

    def _named_classes(self) -> dict[int, str]:
        """In the order of the alphabet, from 1. Names that differ only in case are one class."""
        spellings = {str(a.label) for entry in self.entries for a in entry.annotations}
        names = {folded(name): name for name in sorted(spellings)}
        return {number: names[key] for number, key in enumerate(sorted(names), start=1)}

    def _shape(self, entry: Entry) -> tuple[int, int]:
        try:
            shape = image_shape(entry.image)
        except (InputError, OSError):
            # It stays, to be refused where it is used: a test split must not shrink unseen.
            self.note(UNOPENED, entry.image)
            return 0, 0
        if entry.stated_shape not in (None, shape):
            self.note("Used the real size where the labels state another", entry.image)
        return shape

    def _inside(self, entry: Entry, shape: tuple[int, int]) -> Sequence[Annotation]:
        height, width = shape
        if not height:
            return [] if self.in_shares else entry.annotations
        across, down = (width, height) if self.in_shares else (1, 1)
        kept = []
        for annotation in entry.annotations:
            (x1, y1, x2, y2), label, ignore = annotation
            if not self.in_shares and 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height:
                kept.append(annotation)
                continue
            box = x1, y1, x2, y2 = x1 * across, y1 * down, x2 * across, y2 * down
            if x1 < 0 or y1 < 0 or x2 > width or y2 > height:
                box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if box[0] >= box[2] or box[1] >= box[3]:
                self.note("Left out boxes without an area inside the image", entry.image)
                continue
            if max(-x1, -y1, x2 - width, y2 - height) > 0.1:  # less is rounding
                self.note("Clipped boxes to the image", entry.image)
            kept.append(Annotation(box, label, ignore))
        return kept


def enclosing(corners: Sequence[float]) -> tuple[float, float, float, float]:
    """The upright box around x1, y1, x2, y2, …"""
    xs, ys = corners[::2], corners[1::2]
    return min(xs), min(ys), max(xs), max(ys)
