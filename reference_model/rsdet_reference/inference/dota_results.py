"""Detections in the form that DOTA's devkit and evaluation server take for its Task 1."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

Row = tuple[Path, str, float, Sequence[Sequence[float]]]  # image, class, score and corners


def task_1_files(
    rows: Iterable[Row], images: Sequence[Path], class_names: Sequence[str]
) -> dict[str, bytes]:
    """A file for each class, whose lines are `image score x1 y1 x2 y2 x3 y3 x4 y4`.

    An image goes by its name or, where names repeat, by its path from the folder that all share.
    """
    names = [image.stem for image in images]
    if len({*names}) < len(names):
        root = os.path.commonpath([image.absolute() for image in images])
        names = [str(image.absolute().relative_to(root).with_suffix("")) for image in images]
    ids = dict(zip(images, _as_words(names), strict=True))
    lines: dict[str, list[str]] = {name: [] for name in class_names}
    for image, name, score, corners in rows:
        points = " ".join(f"{x:.2f} {y:.2f}" for x, y in corners)
        lines[name].append(f"{ids[image]} {score:.6g} {points}\n")
    return {
        f"Task1_{name}.txt": "".join(own).encode(errors="backslashreplace")
        for name, own in zip(_as_words(lines), lines.values(), strict=True)
    }


def _as_words(names: Iterable[str]) -> list[str]:
    """As in small-vehicle, since a blank would end a column, and a slash leave the folder."""
    words: dict[str, None] = {}
    for name in names:
        word = re.sub(r'[\s\x00-\x1f\\/:*?"<>|]+', "-", name)
        numbered = (f"{word}-{number}" if number > 1 else word for number in count(1))
        words[next(own for own in numbered if own not in words)] = None
    return list(words)
