"""The boxes of several scenes as one layer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from rsdet_reference.geo.layers import write_layer
from rsdet_reference.geo.measures import MEASURES, measures
from rsdet_reference.geo.place import WGS84, Place, crs_named, unwrapped
from rsdet_reference.geo.regions import Region

AT_ONCE = 50_000  # boxes; a million polygons would take gigabytes


class Mapped(NamedTuple):
    """One scene's detections."""

    name: str
    place: Place
    footprint: Region  # its data, in its pixels
    tile: int  # the side of what one look showed
    corners: np.ndarray  # (N, 4, 2), in its pixels
    scores: np.ndarray
    classes: np.ndarray  # of names


def common_crs(places: Sequence[Place]) -> Any:
    """The scenes' own where they share one, and otherwise WGS 84."""
    return places[0].crs if all(p.crs == places[0].crs for p in places) else crs_named(WGS84)


def on_one_map(places: Mapping[Any, Place | None]) -> dict[Any, Place]:
    """Those that have a place, and a way to the common CRS."""
    placed = {key: place for key, place in places.items() if place}
    crs = common_crs([*placed.values()]) if placed else None
    return {key: place for key, place in placed.items() if place.footprint(crs).area}


def write_boxes(
    path: Path,
    scenes: Sequence[tuple[Place, np.ndarray]],
    columns: Mapping[str, np.ndarray],
    oriented: bool,
) -> None:
    """Each scene has its (N, 4, 2) corners in pixels. Their size on the ground joins `columns`."""
    crs, shapes, sizes = common_crs([place for place, _ in scenes]), [], []
    for place, corners in scenes:
        for own in np.array_split(corners, len(corners) // AT_ONCE + 1):
            rings = place.in_crs(own, crs)
            rings = unwrapped(rings) if crs.is_geographic else rings
            shapes.append(shapely.to_wkb(shapely.polygons(rings)))
            sizes.append(_measured(own, place))
    measured = dict(zip(MEASURES[: 2 + oriented], np.concatenate(sizes).T, strict=False))
    write_layer(path, np.concatenate(shapes), {**columns, **measured}, crs, "Polygon")


def _measured(corners: np.ndarray, place: Place) -> np.ndarray:
    if (degrees := place.in_degrees(corners)) is not None:
        return measures(degrees)
    # A site's own grid, or another planet, has metres but not our north.
    sides = np.diff(corners[:, :3], axis=1) * (place.pixel_size or (np.nan, np.nan))[::-1]
    width, length = np.sort(np.linalg.norm(sides, axis=2)).round(2).T
    return np.column_stack([length, width, np.full(len(corners), np.nan)])
