"""Detections in the form that DOTA's evaluation server takes for its Task 1."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

Row = tuple[Path, str, float, Sequence[Sequence[float]]]  # image, class, score and corners


def task_1_files(rows: Iterable[Row], class_names: Sequence[str]) -> dict[str, bytes]:
    """A file for each class, whose lines are `image score x1 y1 x2 y2 x3 y3 x4 y4`."""
    lines: dict[str, list[str]] = {name: [] for name in class_names}
    for image, name, score, corners in rows:
        points = " ".join(f"{x:.2f} {y:.2f}" for x, y in corners)
        lines[name].append(f"{_escaped(image.stem)} {score:.6g} {points}\n")
    return {
        f"Task1_{_escaped(name)}.txt": "".join(own).encode(errors="backslashreplace")
        for name, own in lines.items()
    }


def _escaped(name: str) -> str:
    """As in a URL, since a blank would end a column, and a slash lead out of the folder."""
    return re.sub(r'[\s\x00-\x1f%\\/:*?"<>|]', lambda found: f"%{ord(found[0]):02X}", name)
