"""Joining the detections of neighbouring views, so that each object comes out once and whole.

A view is a tile, or in `mosaic.py` a scene. Two show the same object if their boxes agree *within
the area that both see*. That holds for a whole object and its fragment, and for two fragments, but
not for a small object on a large one. Boxes from one view are never joined, so crowds stay as the
detector gave them. Rotated boxes are compared as polygons, since the hulls of ships side by side
cover each other.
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

_SAME_IOU, _EXACT_IOU = 0.5, 0.99
_FRAGMENT_INSIDE = 0.6  # a fragment with this share of itself in a box belongs to it
_SLACK = 1  # pixels around a box, which keep the overlap of slivers meaningful
_REACH = 2  # the last tile of a row can overlap the one before its neighbour


class Boxes(NamedTuple):
    """Those of all views."""

    scores: np.ndarray
    labels: np.ndarray
    areas: np.ndarray
    cut: np.ndarray  # whether a side lies on a seam
    view: np.ndarray


def seam_margin(tile: int) -> float:
    """A box that ends this near a seam may have been cut."""
    return max(2, tile / 100)


def merge_tiles(
    grid: Sequence[Sequence[Window]], found: Mapping[Window, Detections], aspect: float = 1
) -> Detections:
    """`found` holds each tile's detections in its own pixels. A tile may be missing from it."""
    oriented = any(tile.corners is not None for tile in found.values())
    found = {window: tile for window, tile in found.items() if len(tile.scores)}
    if not found:
        nothing = Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.int64))
        return nothing.oriented() if oriented else nothing
    joined = Detections.join(own.double().shifted(at.left, at.top) for at, own in found.items())
    counts, end = [len(tile.scores) for tile in found.values()], grid[-1][-1].bounds[2:]
    view = np.repeat(np.arange(len(found)), counts)
    edges = np.array([window.bounds for window in found])[view]
    on_edge = (joined.boxes.numpy() - edges) * [1, 1, -1, -1] <= seam_margin(max(grid[0][0][2:]))
    cut = (on_edge & (seams := edges != [0, 0, *end])).any(axis=1)
    scores, labels = joined.scores.float().numpy(), joined.labels.long().numpy()
    boxes = Boxes(scores, labels, joined.areas().numpy(), cut, view)

    rows = dict(zip(found, np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1]), strict=True))
    links = [
        _tile_links(boxes, joined, rows[a], rows[b], shared)
        for a, b, shared in _neighbours(grid)
        if a in rows and b in rows
    ]
    best, scores, fragments = objects_among(boxes, links)
    shapes = (joined.boxes if joined.corners is None else joined.corners).numpy()
    merged = shapes[best]
    for number, own in fragments.items():
        if oriented:  # a tile's sight goes on where the scene ends
            sights = edges[own] + ~seams[own] * np.array([-1, -1, 1, 1]) * max(end)
            merged[number] = rectangle_around(shapes[own], shapely.box(*sights.T), aspect)
        else:
            merged[number] = *shapes[own, :2].min(axis=0), *shapes[own, 2:].max(axis=0)
    result = Detections.of(*map(torch.from_numpy, (merged.astype("f4"), scores, labels[best])))
    return result.select(result.scores.argsort(descending=True, stable=True))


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


def _neighbours(grid: Sequence[Sequence[Window]]) -> Iterator[tuple[Window, Window, np.ndarray]]:
    """Each pair of tiles that overlap or touch, and the corners of what they share."""
    for y, row in enumerate(grid):
        for x, a in enumerate(row):
            for down, other_row in enumerate(grid[y : y + _REACH + 1]):
                for b in other_row[max(0, x - _REACH) if down else x + 1 : x + _REACH + 1]:
                    if abs(a.left - b.left) <= a.width and b.top - a.top <= a.height:
                        left, right = max(a.left, b.left), min(a.left, b.left) + a.width
                        yield a, b, np.array([left, b.top, right, a.top + a.height])


def _tile_links(
    boxes: Boxes, found: Detections, a: np.ndarray, b: np.ndarray, shared: np.ndarray
) -> np.ndarray:
    (a, seen_a), (b, seen_b) = (_within(found.boxes.numpy(), rows, shared) for rows in (a, b))
    if not (len(a) and len(b)):
        return np.zeros((0, 3))
    low = np.maximum(seen_a[:, None, :2], seen_b[:, :2])
    sides = np.minimum(seen_a[:, None, 2:], seen_b[:, 2:]) - low
    i, j = ((sides > 0).all(axis=2) & (boxes.labels[a, None] == boxes.labels[b])).nonzero()
    areas = [sides[i, j].prod(axis=1), _areas(seen_a)[i], _areas(seen_b)[j]]
    if found.corners is not None and len(i):
        parts = [_polygons_within(found.corners.numpy(), own, shared) for own in (a[i], b[j])]
        areas = shapely.area([shapely.intersection(*parts), *parts])
    return links_between(boxes, a[i], b[j], np.array(areas))


def links_between(boxes: Boxes, a: np.ndarray, b: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Rows of (strength, box, box), for those of the pairs that may show one object.

    `areas` are, within what both views see, the pairs' common ones, and those of `a` and `b`.
    """
    a, b, (common, area_a, area_b) = a[meet := areas[0] > 0], b[meet], areas[:, meet]
    iou = common / (area_a + area_b - common)
    # Exact agreement first, on the largest area: in a small corner any two boxes can agree.
    exact = 1 + iou.round(4) + 1e-6 * np.log1p(common)
    # Then the likeliest pairs, so that a weak double takes no one's partner.
    likely = iou * np.minimum(boxes.scores[a], boxes.scores[b]).clip(0, 1)
    strength = np.where(iou > _EXACT_IOU, exact, likely)
    # Then a badly drawn fragment joins the box that it lies in.
    fragment = np.maximum(boxes.cut[a] * common / area_a, boxes.cut[b] * common / area_b)
    strength = np.where(same := iou >= _SAME_IOU, strength, likely - 1)
    # Last, two views may disagree on the class, but only whole boxes show that it is one object.
    alike = boxes.labels[a] == boxes.labels[b]
    linked = np.where(alike, same | (fragment >= _FRAGMENT_INSIDE), same & (fragment == 0))
    return np.column_stack([np.where(alike, strength, likely - 2), a, b])[linked]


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


def objects_among(
    boxes: Boxes, links: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, dict[int, np.ndarray]]:
    """Each object's largest confident box and best score, and if a seam cut that, its fragments."""
    every = np.concatenate([np.zeros((0, 3)), *links])
    _, objects, counts = np.unique(
        _linked(boxes.view, every), return_inverse=True, return_counts=True
    )
    starts = np.cumsum(counts) - counts
    scores = np.maximum.reduceat(boxes.scores[np.argsort(objects, kind="stable")], starts)
    ranked = np.lexsort((-boxes.areas, boxes.scores < scores[objects] / 2, objects))
    # A stray guess must not stretch the hull, but a faint end that agrees exactly belongs to it.
    counted = boxes.scores >= scores[objects] / 10
    counted[every[every[:, 0] > 1, 1:].astype(int)] = True
    fragments = {}
    for own in np.flatnonzero(boxes.cut[ranked[starts]] & (counts > 1)).tolist():
        rows = ranked[starts[own] : starts[own] + counts[own]]
        if len(rows := rows[counted[rows]]) > 1:
            fragments[own] = rows
    return ranked[starts], scores, fragments


def _linked(view: np.ndarray, links: np.ndarray) -> np.ndarray:
    """An object's number for each box. The strongest links go first, to one box from a view."""
    views, numbers = view.tolist(), list(range(len(view)))
    members: dict[int, dict[int, int]] = {}  # for each joined object, its box in each view
    for a, b in links[np.argsort(-links[:, 0], kind="stable"), 1:].astype(int).tolist():
        first, second = (members.get(numbers[box]) or {views[box]: box} for box in (a, b))
        if first.keys().isdisjoint(second):
            members.pop(numbers[b], None)
            members[numbers[a]] = first | second
            for box in second.values():
                numbers[box] = numbers[a]
    return np.array(numbers)


def rectangle_around(fragments: np.ndarray, sights: np.ndarray, aspect: float) -> np.ndarray:
    """The smallest around an object's fragments, which come best first.

    Each counts only on ground that its view sees and no better one's does. The box around a ship's
    tip may lie at any angle, and would widen the ship.
    """
    parts = polygons.as_polygons(torch.from_numpy(fragments))
    new = [sight - shapely.union_all(sights[:row]) for row, sight in enumerate(sights)]
    if len(points := shapely.get_coordinates(shapely.intersection(parts, new))) < 3:
        return fragments[0]
    (around,) = polygons.rectangles_around([points.ravel()], aspect).numpy()
    return around if np.isfinite(around).all() else fragments[0]


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
