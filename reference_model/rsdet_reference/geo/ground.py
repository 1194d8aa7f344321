"""Ground: polygons on the map, which any raster of that place can be asked about."""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from rsdet_reference.geo.layers import VectorLayer
from rsdet_reference.geo.place import WGS84, Place, crs_named
from rsdet_reference.geo.regions import Region

_POLAR = 80  # degrees of latitude, beyond which polygons in degrees fold over

Piece = tuple[str, shapely.Geometry]  # a CRS, and a polygon in it


class Ground:
    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self.pieces = [(crs, shape) for crs, shape in pieces if shape.area]

    @classmethod
    def of(cls, regions: Iterable[tuple[Place, Region]]) -> "Ground":
        return cls(on_the_map(place, region) for place, region in regions)

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "Ground":
        parts = (text.partition(" ") for text in texts)
        return cls((crs, shapely.from_wkb(b64decode(wkb))) for wkb, _, crs in parts)

    def as_texts(self) -> list[str]:
        """Each piece once, as WKB in Base64 and then its CRS."""
        return list({f"{b64encode(own.wkb).decode()} {crs}": None for crs, own in self.pieces})

    def __add__(self, other: "Ground") -> "Ground":
        return Ground([*self.pieces, *other.pieces])

    def on(self, place: Place) -> Region:
        """The part of a raster that shows some of it, in its pixels."""
        parts = [part for layer in self._layers for part in layer.areas_on(place)[1]]
        return shapely.union_all(parts) if parts else shapely.Polygon()

    @cached_property
    def _layers(self) -> list[VectorLayer]:
        # Pieces of much the same ground, as a time series has, are joined. Others stay small.
        alike, by_crs = defaultdict(list), defaultdict(list)
        for crs, shape in self.pieces:
            bounds = np.array(shape.bounds)
            side = 2 ** np.ceil(np.log2((bounds[2:] - bounds[:2]).max()))
            alike[(crs, side, *bounds[:2] // side)].append(shape)
        for (crs, *_), shapes in alike.items():
            by_crs[crs].extend(shapely.get_parts(shapely.union_all(shapes)))
        return [
            VectorLayer(Path(), "ground", np.array(shapes), {}, crs_named(crs))
            for crs, shapes in by_crs.items()
        ]


def on_the_map(place: Place, region: Region) -> Piece:
    """In WGS 84, or in its own CRS near a pole, on another planet or on a site's own grid."""
    degrees = place.on_the_map(region, crs_named(WGS84))
    if degrees.area and max(map(abs, degrees.bounds[1::2])) < _POLAR:
        return WGS84, degrees
    return place.crs.to_wkt(), place.on_the_map(region, place.crs)


def touching(regions: Sequence[tuple[Place, Region]]) -> Iterator[tuple[int, int]]:
    """Enough of the pairs of regions that overlap or abut to link all that do."""
    by_crs: dict[str, dict[shapely.Geometry, int]] = defaultdict(dict)
    for row, (place, region) in enumerate(regions):
        crs, shape = on_the_map(place, wider := region.convex_hull.buffer(1, join_style="mitre"))
        pieces = {crs: shape}
        if crs != WGS84:
            pieces[WGS84] = place.on_the_map(wider, crs_named(WGS84))
        for crs, shape in pieces.items():
            if shape.area:  # a time series has one shape, and would give all pairs
                yield by_crs[crs].setdefault(shape, row), row
    for crs, rows in by_crs.items():
        shapes, numbers = np.array(list(rows)), np.array(list(rows.values()))
        index = shapely.STRtree(shapes)
        for turn in (0, 360) if crs == WGS84 else [0]:
            moved = shapely.transform(shapes, np.array([turn, 0]).__add__)
            yield from numbers[index.query(moved, "intersects").T].tolist()
