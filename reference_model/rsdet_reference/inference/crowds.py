"""Looking again where a model has too few queries for the objects.

Each quarter is shown in its place with the rest painted out. The objects keep their size and the
input its shape, so this works with an exported file too.
"""

import math
from collections.abc import Callable

from rsdet_reference.boxes import Detections
from rsdet_reference.imagery import Window
from rsdet_reference.imagery.tiles import tile_grid
from rsdet_reference.inference.merging import by_nearest_tile, merge_tiles

# A DETR spends several queries on an object, so it runs out well before each has its own.
QUERIES_FOR_AN_OBJECT = 4
_GAIN = 1.05
_PART = 0.56  # of a side; two that overlap by a fifth cover it
_SMALLEST_PART = 16  # pixels


def is_crowd(objects: int, queries: int) -> bool:
    return objects * QUERIES_FOR_AN_OBJECT >= queries


def completed(
    found: Detections,
    window: Window,
    look: Callable[[Window], Detections],
    queries: int,
    likely: float,
) -> Detections:
    """`found` is the first look at a window. Boxes are always in their window's own pixels."""
    count = int((found.scores >= likely).sum())
    part = math.ceil(_PART * window.height), math.ceil(_PART * window.width)
    if not is_crowd(count, queries) or max(part) < _SMALLEST_PART:
        return found
    grid, by_part = tile_grid(window.height, window.width, part), {}
    for own in (own for row in grid for own in row):
        placed = own._replace(left=window.left + own.left, top=window.top + own.top)
        by_part[own] = completed(look(placed), placed, look, queries, likely)
    again = merge_tiles(grid, by_nearest_tile(grid, by_part))
    # Unless queries were short after all, the look that had the whole context is the better.
    return again if int((again.scores >= likely).sum()) > _GAIN * count else found
