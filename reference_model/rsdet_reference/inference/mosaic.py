"""The detections of scenes that overlap or abut, with each object once.

As between tiles, two boxes are one object if they agree within the ground that both scenes show.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from rsdet_reference.geo.map_boxes import common_crs
from rsdet_reference.geo.place import Place
from rsdet_reference.inference.merging import FRAGMENT_INSIDE, SAME_IOU, linked_objects

_SLACK = 2  # pixels; a box that ends this near its scene's edge may have been cut


class Mapped(NamedTuple):
    """One scene's detections."""

    name: str
    place: Place
    corners: np.ndarray  # (N, 4, 2), in its pixels
    scores: np.ndarray
    classes: np.ndarray  # of names

    @property
    def frame(self) -> shapely.Polygon:
        return shapely.box(0, 0, self.place.width, self.place.height)

    def cut(self, rows: np.ndarray | slice) -> np.ndarray:
        own, ends = self.corners[rows], np.array([self.place.width, self.place.height])
        return ((own < _SLACK) | (own > ends - _SLACK)).any(axis=(1, 2))


def each_once(scenes: Sequence[Mapped], oriented: bool) -> list[Mapped]:
    """An object stays with the scene that is surest of it, among those that show all of it.

    If every scene cuts it, it gets the box around its parts.
    """
    starts = np.cumsum([0, *(len(scene.scores) for scene in scenes)])
    pairs = _neighbours(scenes)
    links = [_links(scenes[a], scenes[b]) + np.array([0, starts[a], starts[b]]) for a, b in pairs]
    if not any(map(len, links)):
        return list(scenes)
    owners = np.repeat(np.arange(len(scenes)), np.diff(starts))
    objects = linked_objects(owners, np.concatenate(links))
    cut = np.concatenate([scene.cut(slice(None)) for scene in scenes])
    order = np.lexsort((-np.concatenate([scene.scores for scene in scenes]), cut, objects))
    _, firsts, counts = np.unique(objects[order], return_index=True, return_counts=True)

    corners = np.concatenate([scene.corners for scene in scenes])
    in_parts = cut[order[firsts]] & (counts > 1)
    for first, count in zip(firsts[in_parts], counts[in_parts], strict=True):
        rows = order[first : first + count]
        home = scenes[owners[rows[0]]].place
        parts = np.concatenate([scenes[owners[row]].place.onto(home, corners[row]) for row in rows])
        around = shapely.oriented_envelope if oriented else shapely.envelope
        corners[rows[0]] = shapely.get_coordinates(around(shapely.multipoints(parts)))[:4]
    kept = np.isin(np.arange(len(corners)), order[firsts])
    return [
        Mapped(name, place, corners[a:b][kept[a:b]], scores[kept[a:b]], classes[kept[a:b]])
        for (name, place, _, scores, classes), (a, b) in zip(scenes, pairwise(starts), strict=True)
    ]


def _neighbours(scenes: Sequence[Mapped]) -> Iterator[tuple[int, int]]:
    crs = common_crs([scene.place for scene in scenes])
    footprints = np.array([scene.place.footprint(crs) for scene in scenes])
    near = shapely.buffer(footprints, shapely.length(footprints) / 1000)
    return ((a, b) for a, b in shapely.STRtree(footprints).query(near).T.tolist() if a < b)


def _links(a: Mapped, b: Mapped) -> np.ndarray:
    """Rows of (strength, box of a, box of b), for the boxes that may show one object."""
    theirs = shapely.transform(
        b.frame.buffer(_SLACK).segmentize(b.frame.length / 32), lambda xy: b.place.onto(a.place, xy)
    )
    if not theirs.is_valid or (shared := a.frame.buffer(_SLACK) & theirs).is_empty:
        return np.zeros((0, 3))
    (rows_a, seen_a), (rows_b, seen_b) = (_within(scene, shared, a.place) for scene in (a, b))
    i, j = shapely.STRtree(seen_b).query(seen_a, "intersects")
    common = shapely.area(shapely.intersection(seen_a[i], seen_b[j]))
    area_a, area_b, i, j = shapely.area(seen_a)[i], shapely.area(seen_b)[j], rows_a[i], rows_b[j]
    iou, alike = common / (area_a + area_b - common), a.classes[i] == b.classes[j]
    fragment = np.maximum(a.cut(i) * common / area_a, b.cut(j) * common / area_b)
    # Two scenes may disagree on the class, but only whole boxes show that it is one object.
    same = np.where(alike, (iou >= SAME_IOU) | (fragment >= FRAGMENT_INSIDE), iou >= SAME_IOU)
    return np.column_stack([iou + alike, i, j])[same & (alike | (fragment == 0))]


def _within(scene: Mapped, shared: shapely.Polygon, frame: Place) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that reach into ground that is given in `frame`'s pixels, and their parts on it."""
    outline = frame.onto(scene.place, shapely.get_coordinates(shared))
    near = (scene.corners.max(axis=1) > outline.min(axis=0)).all(axis=1)
    rows = np.flatnonzero(near & (scene.corners.min(axis=1) < outline.max(axis=0)).all(axis=1))
    boxes = shapely.polygons(scene.place.onto(frame, scene.corners[rows]))
    parts = shapely.intersection(shapely.buffer(boxes, _SLACK, join_style="mitre"), shared)
    return rows[seen := shapely.area(parts) > 0], parts[seen]
