"""Regions: the part of an image that counts, as polygons in its pixels. None is all of it.

Labelled areas, held-out blocks and zones are all regions. An object lies where its centre does.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import shapely

from rsdet_reference.boxes import Shapes

Region: TypeAlias = shapely.Geometry

NUDGE = 1e-3  # pixels, so that a centre on the line between two regions lies in just one
_HAIR = 0.25  # pixels


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        return self.left, self.top, self.left + self.width, self.top + self.height


def centres_of(shapes: Shapes) -> np.ndarray:
    return shapes.centres().double().numpy() + NUDGE


def outlines_of(shapes: Shapes) -> np.ndarray:
    """The boxes, as polygons."""
    return shapely.polygons(shapes.outlines().double().numpy())


def holds(region: Region, shapes: Shapes) -> np.ndarray:
    shapely.prepare(region)
    return shapely.contains_xy(region, *centres_of(shapes).T)


def as_region(window: Window) -> Region:
    return shapely.box(*window.bounds)


def windows_on(region: Region | None, grid: Sequence[Sequence[Window]]) -> list[Window]:
    """The tiles that show some of a region."""
    windows = [window for row in grid for window in row]
    if region is None:
        return windows
    shapely.prepare(region)
    starts, sides = np.hsplit(np.array(windows), 2)
    inner = shapely.box(*(starts + 0.5).T, *(starts + sides - 0.5).T)  # the centres of its pixels
    return [windows[row] for row in np.flatnonzero(shapely.intersects(region, inner))]


def pixels_in(region: Region, window: Window, shape: Sequence[int] | None = None) -> np.ndarray:
    """Marks a window's pixels that have their centre in a region, by counting crossed sides.

    `shape` is the height and width that the window was read as, where it was reduced.
    """
    height, width = shape or window[:1:-1]
    rings = shapely.get_rings(shapely.get_parts(region & as_region(window)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points = (points - window[:2]) * [width, height] / window[2:] - 0.5
    joined = ring[:-1] == ring[1:]
    (x1, y1), (x2, y2) = points[:-1][joined].T, points[1:][joined].T
    levels = np.arange(height)[:, None]
    y, side = ((y1 <= levels) != (y2 <= levels)).nonzero()
    x = x1[side] + (y - y1[side]) / (y2 - y1)[side] * (x2 - x1)[side]
    crossings = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossings, (y, np.ceil(x).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]


def solid(region: Region) -> Region:
    """Without the hairlines that a way over the map leaves between two regions."""
    with np.errstate(all="ignore"):  # GEOS divides by zero at the mitre of a straight corner
        return region.buffer(-_HAIR, join_style="mitre").buffer(_HAIR, join_style="mitre")


def without(region: Region, other: Region) -> Region:
    """The region itself, and not a copy, where the two share no more than a hairline."""
    return solid(region - other) if other.area and solid(region & other).area else region
