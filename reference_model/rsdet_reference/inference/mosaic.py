"""The detections of scenes that overlap or abut, with each object once, by the rule for tiles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely
from scipy.ndimage import uniform_filter

from rsdet_reference.errors import InputError
from rsdet_reference.geo.map_boxes import Mapped, common_crs
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.regions import Region
from rsdet_reference.imagery import Window, open_scene
from rsdet_reference.imagery.footprint import footprint_of
from rsdet_reference.imagery.nodata import no_data
from rsdet_reference.inference.merging import (
    Boxes,
    links_between,
    objects_among,
    rectangle_around,
    seam_margin,
)

_SLACK = 2  # pixels, by which two scenes' grids and edges may miss each other
_COMPARED, _BLUR = 1024, 8  # the sides of a window, and of JPEG's blocks
_MARGIN = 0.2  # of the ground or the range of values, by which sheets may overlap or differ


def each_once(scenes: Sequence[Mapped], oriented: bool) -> list[Mapped]:
    """An object stays with the scene that shows most of it, and gets the box around its parts."""
    starts = np.cumsum([0, *(len(scene.scores) for scene in scenes)])
    pairs = list(_neighbours([scene.place for scene in scenes]))
    if not (pairs and starts[-1]):
        return list(scenes)
    classes = np.concatenate([scene.classes for scene in scenes])
    areas, cut = map(np.concatenate, zip(*map(_areas_and_cuts, scenes), strict=True))
    view = np.repeat(np.arange(len(scenes)), np.diff(starts))
    boxes = Boxes(np.concatenate([scene.scores for scene in scenes]), classes, areas, cut, view)
    links = []
    for a, b in pairs:
        rows_a, rows_b, seen = _meetings(scenes[a], scenes[b])
        links.append(links_between(boxes, starts[a] + rows_a, starts[b] + rows_b, seen))
    best, top_scores, fragments = objects_among(boxes, links)

    corners = np.concatenate([scene.corners for scene in scenes])
    for rows in fragments.values():
        corners[rows[0]] = _around([scenes[own] for own in view[rows]], corners[rows], oriented)
    scores, kept = np.zeros(len(view)), np.isin(np.arange(len(view)), best)
    scores[best] = top_scores
    own = (start + np.flatnonzero(kept[start:end]) for start, end in pairwise(starts))
    return [
        scene._replace(corners=corners[rows], scores=scores[rows], classes=classes[rows])
        for scene, rows in zip(scenes, own, strict=True)
    ]


def refuse_other_dates(places: Mapping[Path, Place]) -> None:
    """Sheets share their margins or their very pixels. Other dates share much of their ground."""

    def share_much(a: Path, b: Path, part: Callable[[Path], Region]) -> bool:
        theirs = places[b].region_on(places[a], part(b))
        return (theirs & part(a)).area > _MARGIN * min(theirs.area, part(a).area)

    def differ(a: Path, b: Path) -> bool:
        with suppress(InputError):  # it fails where its objects are looked for
            frames_meet = share_much(a, b, lambda own: places[own].frame)
            return frames_meet and _pixels_differ(a, b) and share_much(a, b, footprint_of)
        return False

    paths = list(places)
    for i, j in _neighbours(list(places.values())) if len(paths) > 1 else ():
        if differ(paths[i], paths[j]):
            raise InputError(
                f"{paths[i]} and {paths[j]} show the same ground with other pixels, as two dates "
                "would. Predict each date on its own, or pass --mosaic to count an object that "
                "both show once, or --no-mosaic to keep each scene's objects"
            )


def _pixels_differ(first: Path, second: Path) -> bool:
    """By more than compression explains, in the middle of the ground where both have data."""
    with open_scene(first) as a, open_scene(second) as b:
        assert a.place
        assert b.place
        shared = b.place.region_on(a.place, b.place.frame) & a.place.frame
        low, high = np.round(shared.bounds).astype(int).reshape(2, 2)
        sides = (high - low).clip(1, _COMPARED)
        own = ((low + high - sides) // 2).clip(0, np.array(a.shape[::-1]) - sides)
        theirs = a.place.onto(b.place, np.array([own, own + sides])).round().astype(int)
        if a.bands != b.bands or (np.diff(theirs.clip(0, b.shape[::-1]), axis=0) != sides).any():
            return True  # they are on other grids
        windows = [Window(*corner.tolist(), *sides.tolist()) for corner in (own, theirs[0])]
        x, y = a.read(windows[0]), b.read(windows[1])
        both = ~no_data(a, windows[0], x) & ~no_data(b, windows[1], y)
    gaps = uniform_filter(np.where(both, x.astype("f4") - y, 0), (1, _BLUR, _BLUR))
    return bool(both.any() and abs(gaps).max() > _MARGIN * np.ptp(x[:, both].astype("f4")))


def _neighbours(places: Sequence[Place]) -> Iterator[tuple[int, int]]:
    crs = common_crs(places)
    frames = np.array([place.footprint(crs) for place in places])
    near = [own.on_the_map(own.frame.buffer(_SLACK, join_style="mitre"), crs) for own in places]
    return ((a, b) for a, b in shapely.STRtree(frames).query(near).T.tolist() if a < b)


def _areas_and_cuts(scene: Mapped) -> tuple[np.ndarray, np.ndarray]:
    """In square metres, and whether each box comes near the edge of the data."""
    shapely.prepare(inner := scene.footprint.buffer(-seam_margin(scene.tile)))
    boxes = shapely.polygons(scene.corners)
    return shapely.area(boxes) * np.prod(scene.place.pixel_size or 1), ~shapely.covers(inner, boxes)


def _meetings(a: Mapped, b: Mapped) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of boxes that meet on the ground that both show, and their areas there."""
    shared = a.footprint.buffer(_SLACK) & b.place.region_on(a.place, b.footprint).buffer(_SLACK)
    if shared.is_empty:
        return np.zeros(0, int), np.zeros(0, int), np.zeros((3, 0))
    (rows_a, seen_a), (rows_b, seen_b) = (_within(scene, shared, a.place) for scene in (a, b))
    i, j = shapely.STRtree(seen_b).query(seen_a, "intersects")
    parts = shapely.intersection(seen_a[i], seen_b[j]), seen_a[i], seen_b[j]
    return rows_a[i], rows_b[j], shapely.area(parts)


def _within(scene: Mapped, shared: Region, frame: Place) -> tuple[np.ndarray, np.ndarray]:
    """The boxes that reach into ground that is given in `frame`'s pixels, and their parts on it."""
    outline = frame.onto(scene.place, shapely.get_coordinates(shared))
    near = (scene.corners.max(axis=1) > outline.min(axis=0)).all(axis=1)
    rows = np.flatnonzero(near & (scene.corners.min(axis=1) < outline.max(axis=0)).all(axis=1))
    boxes = shapely.polygons(scene.place.onto(frame, scene.corners[rows]))
    parts = shapely.buffer(boxes, _SLACK, join_style="mitre")
    shapely.prepare(shared)
    cut = ~shapely.covers(shared, parts)
    parts[cut] = shapely.intersection(parts[cut], shared)
    return rows[seen := shapely.area(parts) > 0], parts[seen]


def _around(scenes: Sequence[Mapped], fragments: np.ndarray, oriented: bool) -> np.ndarray:
    """In the pixels of the first of the scenes, which have one fragment each."""
    home = scenes[0].place
    parts = np.array([s.place.onto(home, own) for s, own in zip(scenes, fragments, strict=True)])
    if oriented:
        sights = np.array([scene.place.region_on(home, scene.footprint) for scene in scenes])
        return rectangle_around(parts, sights, home.aspect)
    (x1, y1), (x2, y2) = parts.min(axis=(0, 1)), parts.max(axis=(0, 1))
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
