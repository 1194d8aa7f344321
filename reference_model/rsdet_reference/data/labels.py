"""What a format's reader gives."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from rsdet_reference.data.dataset import Split, name_within

Box = tuple[float, float, float, float]


class Annotation(NamedTuple):
    box: Box
    label: int | str | None  # an index, a name where the format lists none, or None for any class
    ignore: Literal["crowd", "difficult"] | None = None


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
    split_is_stated: bool = False  # by the format, so that lists and folders have no say
    held_out: bool = False  # the reader made the val split
    strays: list[Path] = field(default_factory=list)  # the image of each box that is far outside
    problems: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    missing: Counter[Split] = field(default_factory=Counter)

    def note(self, what: str, file: Path | str) -> None:
        self.problems[what].append(name_within(self.path, file) if isinstance(file, Path) else file)

    def note_missing(self, what: str, file: Path | str, split: Split | None) -> None:
        """For an image that a split should have."""
        self.note(what, file)
        self.missing.update([split] if split else [])


def enclosing(corners: Sequence[float]) -> Box:
    """The upright box around x1, y1, x2, y2, …"""
    xs, ys = corners[::2], corners[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def turned(box: Box, radians: float) -> Box:
    """The upright box around a box that is turned about its centre."""
    if not radians:
        return box
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    wider = ((x2 - x1) * (cos - 1) + (y2 - y1) * sin) / 2
    higher = ((y2 - y1) * (cos - 1) + (x2 - x1) * sin) / 2
    return x1 - wider, y1 - higher, x2 + wider, y2 + higher


def around(x: float, y: float, width: float, height: float) -> Box:
    if min(width, height) < 0:
        raise ValueError("no size may be negative")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
