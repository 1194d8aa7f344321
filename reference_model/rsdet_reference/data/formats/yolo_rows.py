"""The rows of YOLO's label files: a class, and a box or a polygon in shares of the image."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import shapely

from rsdet_reference.data.formats.annotations import Annotation, around
from rsdet_reference.errors import InputError
from rsdet_reference.parsing import numbers, read_rows

_REMEDY = "Remove such columns, or declare keypoints by kpt_shape in data.yaml"


class Rows:
    """Reads the files of one dataset, since only all its rows together tell what long ones are."""

    def __init__(self, class_ids: Iterable[int], keypoints: bool) -> None:
        self._index = {class_id: label for label, class_id in enumerate(class_ids)}
        self._columns = 5 if keypoints else None
        self._file = Path()
        self._doubtful: list[tuple[Path, list[float]]] = []  # long rows that begin like a box
        self._polygons = 0  # and the other long rows

    def read(self, file: Path) -> list[Annotation]:
        self._file = file
        return read_rows(file, self._annotation)

    def refuse_extra_columns(self) -> None:
        """A box with a score and a track id, or with keypoints, would pass for a polygon."""
        rows = self._doubtful
        # Many rows of one length that all begin like a box are no free outlines.
        uniform = len(rows) >= 10 and len({len(values) for _, values in rows}) == 1
        unlike = [file for file, values in rows if not _is_an_outline(values, not uniform)]
        if len(unlike) > max(len(rows) / 2, 4 * self._polygons):
            raise InputError(
                f"the rows of {unlike[0]} may be polygons, or boxes with extra columns. "
                f"{_REMEDY}; for a polygon, repeat its first corner at its end"
            )

    def _annotation(self, line: str) -> Annotation:
        class_id, *values = numbers(line.split()[: self._columns])
        if len(values) < 4 or len(values) % 2:
            raise ValueError("expected a class, and then x y width height or a polygon's corners")
        if class_id not in self._index:
            raise ValueError(f"the list of classes has no class {class_id:g}")
        if max(values[:4]) > 2:
            raise ValueError("coordinates must be shares of the image, not pixels")
        if max(values[4:], default=0) >= 2:
            raise ValueError(f"this is no polygon, but a box with extra columns. {_REMEDY}")
        label = self._index[int(class_id)]
        if len(values) == 4:
            return Annotation(around(*values), label)
        x, y, width, height = values[:4]
        if 0 < width / 2 < min(x, 1 - x) + 0.02 and 0 < height / 2 < min(y, 1 - y) + 0.02:
            self._doubtful.append((self._file, values))
        else:
            self._polygons += 1
        return Annotation.outlined(values, label)


def _is_an_outline(values: list[float], free: bool) -> bool:
    """A closed ring, a turned rectangle, or if `free` any longer ring without a crossing."""
    corners = np.reshape(values, (-1, 2))
    if (corners[0] == corners[-1]).all():
        return True
    if len(corners) == 4:  # a rectangle's diagonals share their middle
        apart = corners[0] + corners[2] - corners[1] - corners[3]
        return bool((abs(apart) <= np.ptp(corners, axis=0) / 4).all())
    return free and len(corners) > 4 and shapely.LinearRing(corners).is_simple
