"""What a format's reader gives."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from operator import mul
from pathlib import Path
from typing import Literal, NamedTuple

from rsdet_reference.data.dataset import name_within
from rsdet_reference.data.sample import Split
from rsdet_reference.errors import InputError
from rsdet_reference.text import folded

Box = tuple[float, float, float, float]
Ignore = Literal["crowd", "difficult"] | None


class Annotation(NamedTuple):
    box: Box
    label: int | str | None  # an index, a name where the format lists none, or None for any class
    ignore: Ignore = None
    corners: tuple[float, ...] | None = None  # x1, y1, x2, y2, … of a rotated box or any polygon

    @classmethod
    def outlined(cls, corners: Sequence[float], label: int | str | None) -> "Annotation":
        return cls(enclosing(corners), label, None, tuple(corners) if len(corners) > 4 else None)

    @property
    def outline(self) -> tuple[float, ...]:
        x1, y1, x2, y2 = self.box
        return self.corners or (x1, y1, x2, y1, x2, y2, x1, y2)

    def difficult_if(self, flag: object) -> "Annotation":
        """By a truth value, or by its text in a file."""
        is_set = str(flag).strip().lower() in ("1", "1.0", "true")
        return self._replace(ignore="difficult") if is_set else self

    def turned(self, radians: float, about: Sequence[float] | None = None) -> "Annotation":
        """Clockwise on the screen, by default about the centre."""
        if not radians:
            return self
        x1, y1, x2, y2 = self.box
        x, y = about or ((x1 + x2) / 2, (y1 + y2) / 2)
        corners, cos, sin = self.outline, math.cos(radians), math.sin(radians)
        arms = [(a - x, b - y) for a, b in zip(corners[::2], corners[1::2], strict=True)]
        points = [(x + a * cos - b * sin, y + a * sin + b * cos) for a, b in arms]
        corners = tuple(value for point in points for value in point)
        return Annotation(enclosing(corners), self.label, self.ignore, corners)

    def scaled(self, across: float, down: float) -> "Annotation":
        x1, y1, x2, y2 = self.box
        corners = self.corners and tuple(map(mul, self.corners, cycle((across, down))))
        box = x1 * across, y1 * down, x2 * across, y2 * down
        return Annotation(box, self.label, self.ignore, corners)


class Entry(NamedTuple):
    """One image, as its labels describe it."""

    image: Path
    annotations: list[Annotation]
    split: Split | None
    stated_shape: tuple[float, float] | None = None  # height and width
    id: int | str | None = None

    def stating(self, height: str, width: str) -> "Entry":
        try:
            return self._replace(stated_shape=(float(height), float(width)))
        except ValueError:
            return self  # the image's own size is all there is


@dataclass
class Labels:
    path: Path
    classes: dict[int, str] = field(default_factory=dict)  # by id; empty if annotations name them
    entries: list[Entry] = field(default_factory=list)
    in_shares: bool = False  # boxes are shares of the image, not pixels
    unit_is_certain: bool = False  # the reader has worked out the pixels itself
    split_is_stated: bool = False  # by the format, so that lists and folders have no say
    made_val: bool = False  # the reader made the val split
    strays: list[Path] = field(default_factory=list)  # the image of each box that is far outside
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    missing: Counter[Split] = field(default_factory=Counter)
    listed_in: dict[Path, Path] = field(default_factory=dict)  # each image's file, if it lists many

    def add_listed(self, file: Path, entry: Entry) -> None:
        if earlier := self.listed_in.get(entry.image):
            raise InputError(
                f"{entry.image} is listed in {earlier} and again in {file}; "
                "list each image once, or give just one file of labels"
            )
        self.listed_in[entry.image] = file
        self.entries.append(entry)

    def note(self, what: str, file: Path | str, times: int = 1) -> None:
        name = name_within(self.path, file) if isinstance(file, Path) else file
        for _ in range(times):
            self.problems[what].append(name)

    def note_damage(self, file: Path | str) -> None:
        what = "Took the upright box where the polygon or rotated box beside it is damaged"
        self.note(what, file)

    def note_missing(self, what: str, file: Path | str, split: Split | None) -> None:
        """For an image that a split should have."""
        self.note(what, file)
        self.missing.update([split] if split else [])


def grouped(shapes: Iterable[tuple[Annotation, object]]) -> list[Annotation]:
    """Shapes of one class with one group id, which may be None, are the parts of one object."""
    objects: dict[object, Annotation] = {}
    for row, (part, group) in enumerate(shapes):
        key = row if group in (None, "", -1) else (str(group), folded(str(part.label)))
        if whole := objects.get(key):
            outline, ignore = whole.outline + part.outline, whole.ignore or part.ignore
            corners = outline if whole.corners or part.corners else None
            part = Annotation(enclosing(outline), part.label, ignore, corners)
        objects[key] = part
    return list(objects.values())


def enclosing(corners: Sequence[float]) -> Box:
    """The upright box around x1, y1, x2, y2, …"""
    xs, ys = corners[::2], corners[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, width: float, height: float) -> Box:
    if min(width, height) < 0:
        raise ValueError("no size may be negative")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
