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


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


def centres_of(shapes: Shapes) -> np.ndarray:
    return shapes.centres().double().numpy() + NUDGE


def frames_of(shapes: Shapes) -> np.ndarray:
    """The upright boxes, as polygons."""
    return shapely.polygons(shapes.upright().outlines().double().numpy())


def holds(region: Region, shapes: Shapes) -> np.ndarray:
    shapely.prepare(region)
    return shapely.contains_xy(region, *centres_of(shapes).T)


def as_region(window: Window) -> Region:
    left, top, width, height = window
    return shapely.box(left, top, left + width, top + height)


def windows_on(region: Region | None, grid: Sequence[Sequence[Window]]) -> list[Window]:
    """The tiles that show some of a region."""
    windows = [window for row in grid for window in row]
    if region is None:
        return windows
    shapely.prepare(region)
    starts, sides = np.hsplit(np.array(windows), 2)
    inner = shapely.box(*(starts + 0.5).T, *(starts + sides - 0.5).T)  # the centres of its pixels
    return [windows[row] for row in np.flatnonzero(shapely.intersects(region, inner))]


def pixels_in(region: Region, window: Window) -> np.ndarray:
    """Marks a window's pixels that have their centre in a region, by counting crossed sides."""
    rings = shapely.get_rings(shapely.get_parts(region & as_region(window)))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    points, joined = points - window[:2] - 0.5, ring[:-1] == ring[1:]
    (x1, y1), (x2, y2) = points[:-1][joined].T, points[1:][joined].T
    levels = np.arange(window.height)[:, None]
    y, side = ((y1 <= levels) != (y2 <= levels)).nonzero()
    x = x1[side] + (y - y1[side]) / (y2 - y1)[side] * (x2 - x1)[side]
    crossings = np.zeros((window.height, window.width + 1), bool)
    np.logical_xor.at(crossings, (y, np.ceil(x).astype(int)), True)
    return np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
