"""Joining the detections of overlapping tiles, so that each object comes out once and whole.

Two tiles show the same object if their boxes agree *within the area that both tiles see*. That
holds for a whole object and its fragment, and for two fragments, but not for a small object on a
large one. Boxes from one tile are never joined, so crowds stay as the detector gave them.
Rotated boxes are compared as polygons, since the hulls of ships side by side cover each other.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely
import torch

from rsdet_reference import polygons
from rsdet_reference.boxes import Detections
from rsdet_reference.imagery import Window
from rsdet_reference.imagery.tiles import Grid

SAME_IOU = 0.5
_EXACT_IOU = 0.99
FRAGMENT_INSIDE = 0.6  # a fragment with this share of itself in a box belongs to it
_SLACK = 1  # pixels around a box, which keep the overlap of slivers meaningful
_SEAM_SHARE = 0.01  # a box that ends this near a seam, in tiles, may have been cut
_REACH = 2  # the last tile of a row can overlap the one before its neighbour


class _Boxes(NamedTuple):
    """Those of all tiles, in the scene's pixels."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    areas: np.ndarray
    cut: np.ndarray  # whether a side lies on a seam
    tile: np.ndarray
    corners: np.ndarray | None
    sight: np.ndarray  # the tile as a box, which goes on where the scene ends


def merge_tiles(grid: Sequence[Sequence[Window]], found: Mapping[Window, Detections]) -> Detections:
    """`found` holds each tile's detections in its own pixels. A tile may be missing from it."""
    oriented = any(tile.corners is not None for tile in found.values())
    found = {window: tile for window, tile in found.items() if len(tile.scores)}
    if not found:
        nothing = Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.int64))
        return nothing.oriented() if oriented else nothing
    all_boxes = _in_scene(found, _corners(grid[-1][-1])[2:])
    counts = [len(tile.scores) for tile in found.values()]
    rows = dict(zip(found, np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1]), strict=True))
    links = [
        _links(all_boxes, rows[a], rows[b], shared)
        for a, b, shared in _neighbours(grid)
        if a in rows and b in rows
    ]
    every = np.concatenate([np.zeros((0, 3)), *links])
    exact = np.isin(np.arange(sum(counts)), every[every[:, 0] > 1, 1:])
    return _one_box_each(all_boxes, linked_objects(all_boxes.tile, every), exact)


def by_nearest_tile(grid: Grid, found: Mapping[Window, Detections]) -> dict[Window, Detections]:
    """Leave a box to the neighbour that shows all of it, and further from its edge.

    Ground that two tiles see would otherwise get the false alarms of both, and count too high.
    """
    sides, kept = grid[0][0][2:], {}
    starts = [window.left for window in grid[0]], [row[0].top for row in grid]
    for window, own in found.items():
        theirs = torch.zeros(len(own.scores), dtype=torch.bool)
        for axis, side in enumerate(sides):
            near, far = own.boxes[:, axis], own.boxes[:, axis + 2]
            at = bisect_left(starts[axis], window[axis])
            # A box on the line between the two stays in both, lest each leave it to the other.
            if at + 1 < len(starts[axis]):
                shared = side - (starts[axis][at + 1] - window[axis])
                theirs |= (near > side - shared) & (near.lerp(far, 0.25) > side - shared / 2)
            if at:
                shared = side - (window[axis] - starts[axis][at - 1])
                theirs |= (far < shared) & (far.lerp(near, 0.25) < shared / 2)
        kept[window] = own.select(~theirs)
    return kept


def _in_scene(found: Mapping[Window, Detections], scene_end: Sequence[int]) -> _Boxes:
    joined = Detections.join(own.double().shifted(at.left, at.top) for at, own in found.items())
    tile = np.repeat(np.arange(len(found)), [len(part.scores) for part in found.values()])
    edges = np.array([_corners(window) for window in found])[tile]
    placed, areas = joined.boxes.numpy(), joined.areas().numpy()
    margin = max(2, _SEAM_SHARE * max(next(iter(found))[2:]))
    on_edge = (placed - edges) * [1, 1, -1, -1] <= margin
    seams = edges != [0, 0, *scene_end]
    cut = (on_edge & seams).any(axis=1)
    corners = None if joined.corners is None else joined.corners.numpy()
    sight = np.where(seams, edges, edges + np.array([-1, -1, 1, 1]) * max(scene_end))
    scores, labels = joined.scores.float().numpy(), joined.labels.long().numpy()
    return _Boxes(placed, scores, labels, areas, cut, tile, corners, sight)


def _neighbours(grid: Sequence[Sequence[Window]]) -> Iterator[tuple[Window, Window, np.ndarray]]:
    """Each pair of tiles that overlap or touch, and the corners of what they share."""
    for y, row in enumerate(grid):
        for x, a in enumerate(row):
            for down, other_row in enumerate(grid[y : y + _REACH + 1]):
                for b in other_row[max(0, x - _REACH) if down else x + 1 : x + _REACH + 1]:
                    if abs(a.left - b.left) <= a.width and b.top - a.top <= a.height:
                        left, right = max(a.left, b.left), min(a.left, b.left) + a.width
                        yield a, b, np.array([left, b.top, right, a.top + a.height])


def _links(found: _Boxes, a: np.ndarray, b: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """Rows of (strength, box, box), for the boxes of two tiles that may show one object."""
    (a, seen_a), (b, seen_b) = (_within(found.boxes, rows, shared) for rows in (a, b))
    if not (len(a) and len(b)):
        return np.zeros((0, 3))
    low = np.maximum(seen_a[:, None, :2], seen_b[:, :2])
    sides = np.minimum(seen_a[:, None, 2:], seen_b[:, 2:]) - low
    i, j = ((sides > 0).all(axis=2) & (found.labels[a, None] == found.labels[b])).nonzero()
    common, area_a, area_b = sides[i, j].prod(axis=1), _areas(seen_a)[i], _areas(seen_b)[j]
    if found.corners is not None and len(i):
        parts_a, parts_b = (_polygons_within(found.corners, own, shared) for own in (a[i], b[j]))
        common = shapely.area(shapely.intersection(parts_a, parts_b))
        i, j, common, parts_a, parts_b = (
            own[common > 0] for own in (i, j, common, parts_a, parts_b)
        )
        area_a, area_b = shapely.area(parts_a), shapely.area(parts_b)
    a, b, iou = a[i], b[j], common / (area_a + area_b - common)

    # Exact agreement first, on the largest area: in a small corner any two boxes can agree.
    exact = 1 + iou.round(4) + 1e-6 * np.log1p(common)
    # Then the likeliest pairs, so that a weak double takes no one's partner.
    likely = iou * np.minimum(found.scores[a], found.scores[b]).clip(0, 1)
    strength = np.where(iou > _EXACT_IOU, exact, likely)
    # Last, a badly drawn fragment joins the box that it lies in.
    fragment = np.maximum(found.cut[a] * common / area_a, found.cut[b] * common / area_b)
    strength = np.where(iou >= SAME_IOU, strength, likely - 1)
    return np.column_stack([strength, a, b])[(iou >= SAME_IOU) | (fragment >= FRAGMENT_INSIDE)]


def _within(boxes: np.ndarray, rows: np.ndarray, area: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that reach into an area, and their parts inside it."""
    own = boxes[rows]
    # Tiles without overlap share only a line, which a box needs just to come near.
    near = _SLACK * (area[:2] == area[2:])
    inside = ((own[:, :2] < area[2:] + near) & (own[:, 2:] > area[:2] - near)).all(axis=1)
    parts = own[inside].clip(area[[0, 1, 0, 1]], area[[2, 3, 2, 3]])
    return rows[inside], parts + [-_SLACK, -_SLACK, _SLACK, _SLACK]  # noqa: RUF005


def _polygons_within(corners: np.ndarray, rows: np.ndarray, area: np.ndarray) -> np.ndarray:
    """As `_within`, for rotated boxes. One that only its hull brings there has an empty part."""
    rows, repeats = np.unique(rows, return_inverse=True)
    own = polygons.as_polygons(torch.from_numpy(corners[rows]))
    if (area[:2] == area[2:]).any():
        own = shapely.buffer(own, _SLACK, join_style="mitre")
    parts = shapely.intersection(own, shapely.convex_hull(shapely.box(*area)))
    return shapely.buffer(parts, _SLACK, quad_segs=1)[repeats]


def linked_objects(tile: np.ndarray, links: np.ndarray) -> np.ndarray:
    """An object's number for each box. The strongest links go first, to one box from a tile."""
    tiles, numbers = tile.tolist(), list(range(len(tile)))
    members: dict[int, dict[int, int]] = {}  # for each joined object, its box in each tile
    for a, b in links[np.argsort(-links[:, 0], kind="stable"), 1:].astype(int).tolist():
        first, second = (members.get(numbers[box]) or {tiles[box]: box} for box in (a, b))
        if first.keys().isdisjoint(second):
            members.pop(numbers[b], None)
            members[numbers[a]] = first | second
            for box in second.values():
                numbers[box] = numbers[a]
    return np.array(numbers)


def _one_box_each(found: _Boxes, objects: np.ndarray, exact: np.ndarray) -> Detections:
    """An object's largest confident box if no seam cut it, and else the box around its boxes."""
    _, objects, counts = np.unique(objects, return_inverse=True, return_counts=True)
    starts, order = np.cumsum(counts) - counts, np.argsort(objects, kind="stable")
    scores = np.maximum.reduceat(found.scores[order], starts)
    confident = found.scores >= scores[objects] / 2
    ranked = np.lexsort((-found.areas, ~confident, objects))
    best = ranked[starts]
    # A stray guess must not stretch the hull, but a faint end that agrees exactly belongs to it.
    counted = (found.scores >= scores[objects] / 10) | exact
    if found.corners is None:
        parts = np.where(counted[:, None], found.boxes, found.boxes[best[objects]])[order]
        ends = np.minimum.reduceat(parts[:, :2], starts), np.maximum.reduceat(parts[:, 2:], starts)
        shapes = np.where(found.cut[best, None], np.hstack(ends), found.boxes[best])
    else:
        shapes = found.corners[best]
        for own in np.flatnonzero(found.cut[best] & (counts > 1)):
            rows = ranked[starts[own] : starts[own] + counts[own]]
            if len(rows := rows[counted[rows]]) > 1:
                shapes[own] = _around(found.corners[rows], found.sight[rows])
    merged = Detections.of(
        *map(torch.from_numpy, (shapes.astype("f4"), scores, found.labels[best]))
    )
    return merged.select(merged.scores.argsort(descending=True, stable=True))


def _around(fragments: np.ndarray, sights: np.ndarray) -> np.ndarray:
    """The smallest rectangle around an object's fragments, which come best first.

    Each counts only on ground that its tile sees and no better one's does. The box around a ship's
    tip may lie at any angle, and would widen the ship.
    """
    tiles, parts = shapely.box(*sights.T), polygons.as_polygons(torch.from_numpy(fragments))
    new = [tile - shapely.union_all(tiles[:row]) for row, tile in enumerate(tiles)]
    if len(points := shapely.get_coordinates(shapely.intersection(parts, new))) < 3:
        return fragments[0]
    (around,) = polygons.rectangles_around([points.ravel()]).numpy()
    return around if np.isfinite(around).all() else fragments[0]


def _corners(window: Window) -> tuple[int, int, int, int]:
    return window.left, window.top, window.left + window.width, window.top + window.height


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
