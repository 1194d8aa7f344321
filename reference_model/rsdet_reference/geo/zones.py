"""Counting detections in the polygons of a layer."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely
from shapely.affinity import translate

from rsdet_reference.console import say
from rsdet_reference.files import writing
from rsdet_reference.geo.layers import VectorLayer, as_text, write_layer
from rsdet_reference.geo.map_boxes import AT_ONCE, Mapped
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.regions import NUDGE, Region
from rsdet_reference.text import as_cell

REACH = 64  # pixels


def near_zones(zones: VectorLayer, place: Place) -> Region:
    """The pixels from which an object may reach into a zone, also into one on the next scene."""
    wider = zones.region_on(place.padded(REACH))
    return translate(wider, -REACH, -REACH).buffer(REACH) & place.frame


def in_zones(zones: VectorLayer, scene: Mapped) -> Mapped:
    kept = np.zeros(len(scene.scores), bool)
    for rows, _ in _centred_in(zones, scene):
        kept[rows] = True
    corners, scores, classes = scene.corners[kept], scene.scores[kept], scene.classes[kept]
    return scene._replace(corners=corners, scores=scores, classes=classes)


def write_counts(
    table: Path,
    layer: Path,
    zones: VectorLayer,
    scenes: Sequence[Mapped],
    class_names: Sequence[str],
) -> None:
    """A row for each zone, with its own columns, its counts and how much of it has data."""
    names, crs = list(dict.fromkeys(class_names)), zones.crs or scenes[0].place.crs
    counts = np.zeros((len(names), len(zones.shapes)), np.int64)
    for scene in scenes:
        labels = np.array(list(map({n: i for i, n in enumerate(names)}.get, scene.classes)), int)
        for rows, zone in _centred_in(zones, scene):
            np.add.at(counts, (labels[rows], zone), 1)
    covered = zones.shares_on([(scene.place, scene.footprint) for scene in scenes]).round(3)
    if partly := int((covered < 0.99).sum()):
        say(f"The scenes' data covers {partly} of the {len(covered)} zones in part or not at all.")
    counted = [*zip(names, counts, strict=True), ("total", counts.sum(axis=0))]
    own = list(zones.columns.items()) or [("zone", np.arange(1, len(covered) + 1))]
    columns = _with_distinct_names([*own, *counted, ("covered", covered)])

    with writing(table) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        lines = zip(*map(_cells, columns.values()), strict=True)
        csv.writer(file).writerows([map(as_cell, columns), *lines])
    polygons = np.where(shapely.get_dimensions(zones.shapes) == 2, zones.shapes, np.array(None))
    is_plain = np.isin(shapely.get_type_id(polygons), (-1, 3, 6)).all()  # no mixed collections
    kind = "MultiPolygon" if is_plain else "Unknown"
    write_layer(layer, shapely.to_wkb(polygons), columns, crs, kind)


def _centred_in(zones: VectorLayer, scene: Mapped) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of a detection and a zone. Where zones overlap, an object counts in each."""
    # The box around an object's parts may have its centre beyond this scene.
    rows, areas = zones.areas_on(scene.place.padded(REACH))
    centres = scene.corners.mean(axis=1) + REACH + NUDGE
    for start in range(0, len(centres), AT_ONCE):
        points = shapely.STRtree(shapely.points(centres[start : start + AT_ONCE]))
        which, inside = points.query(areas, "contains")
        yield start + inside, rows[which]


def _with_distinct_names(columns: Sequence[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """A GeoPackage ignores case and has two columns of its own. Later columns keep their names."""
    taken, named = {"fid", "geom"}, {}
    for name, values in reversed(columns):
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        named[name] = values
    return dict(reversed(named.items()))


def _cells(column: np.ndarray) -> list[str]:
    return as_text(column) if column.dtype.kind in "iuf" else list(map(as_cell, as_text(column)))
