"""Where a raster's pixels lie on the ground."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import shapely

WGS84 = "EPSG:4326"
SAME_SIZE = 0.01  # pixels that differ by a smaller share count as equal
_EARTH_RADIUS = 6_371_000  # metres; a sphere is within 0.6% of WGS 84


@dataclass(frozen=True, eq=False)
class Place:
    crs: Any  # rasterio's
    grid: np.ndarray  # the geotransform, as a 2 × 3 matrix
    height: int
    width: int

    @property
    def frame(self) -> shapely.Polygon:
        return shapely.box(0, 0, self.width, self.height)

    def padded(self, margin: int) -> "Place":
        """With so many more pixels on each side."""
        grid = np.column_stack([self.grid[:, :2], self.in_own_crs(np.array([-margin, -margin]))])
        return Place(self.crs, grid, self.height + 2 * margin, self.width + 2 * margin)

    def in_own_crs(self, points: np.ndarray) -> np.ndarray:
        """Map coordinates for (..., 2) pixel positions."""
        return points @ self.grid[:, :2].T + self.grid[:, 2]

    def in_crs(self, points: np.ndarray, crs: Any) -> np.ndarray:
        """The same in any CRS, or NaN if there is no way to it."""
        return reprojected(self.in_own_crs(points), self.crs, crs)

    def in_pixels(self, points: np.ndarray, crs: Any) -> np.ndarray:
        """Pixel positions for (..., 2) coordinates in any CRS, or NaN if there is no way."""
        offsets = reprojected(points, crs, self.crs) - self.grid[:, 2]
        if crs != self.crs or self.crs.is_geographic:  # a raster may go on past 180°
            middle = self.grid[0, :2] @ [self.width / 2, self.height / 2]
            offsets[..., 0] -= self._round * np.round((offsets[..., 0] - middle) / self._round)
        return offsets @ np.linalg.inv(self.grid[:, :2]).T

    def onto(self, other: "Place", points: np.ndarray) -> np.ndarray:
        """Another raster's pixel positions for the same ground."""
        return points if other is self else other.in_pixels(self.in_own_crs(points), self.crs)

    def region_on(self, other: "Place", region: shapely.Geometry) -> shapely.Geometry:
        """The same for a region, which is empty if there is no way."""
        moved = self.on_the_map(region, other.crs)
        return shapely.transform(moved, lambda xy: other.in_pixels(xy, other.crs)).buffer(0)

    def in_degrees(self, points: np.ndarray) -> np.ndarray | None:
        """Longitudes from -180 to 180 and latitudes, or None if the CRS has no way to WGS 84."""
        degrees = self.in_crs(points, WGS84)
        if not (np.isfinite(degrees).all() and (abs(degrees[..., 1]) <= 90).all()):
            return None
        degrees[..., 0] -= 360 * np.round(degrees[..., 0] / 360)
        return degrees

    def footprint(self, crs: Any) -> shapely.Geometry:
        """The ground within its frame."""
        return self.on_the_map(self.frame, crs)

    def on_the_map(self, region: shapely.Geometry, crs: Any) -> shapely.Geometry:
        """A region of its pixels in any CRS, which is empty if there is no way to that."""
        if crs != self.crs:  # in pieces that bend by about a hundredth of a pixel
            length = math.sqrt(0.08 * _EARTH_RADIUS / max(self.pixel_size or [1]))
            region = region.segmentize(length)
        points = self.in_crs(shapely.get_coordinates(region), crs)
        if not (len(points) and np.isfinite(points).all()):
            return shapely.Polygon()
        if crs.is_geographic:  # on the antimeridian it goes on past 180°
            points[:, 0] -= 360 * np.round((points[:, 0] - points[0, 0]) / 360) * (crs != self.crs)
        moved = shapely.transform(region, lambda _: points)
        return moved if moved.is_valid else shapely.make_valid(moved).buffer(0)

    @cached_property
    def pixel_size(self) -> tuple[float, float] | None:
        """The metres of ground that the middle pixel spans, down and across.

        It is measured on the globe, since a metre of Web Mercator is only half a metre at 60°.
        """
        points = np.array([[0, 0], [0, 1], [1, 0]]) + np.array([self.width, self.height]) / 2
        if (degrees := self.in_degrees(points)) is not None:
            east, north = np.radians(degrees).T
            ring = np.cos(north)
            metres = _EARTH_RADIUS * np.c_[ring * np.cos(east), ring * np.sin(east), np.sin(north)]
        elif self.crs.is_projected or self.crs.units_factor[0] == "metre":  # as a site's grid is
            metres = self.in_own_crs(points) * self.crs.units_factor[1]
        else:
            return None
        down, across = np.linalg.norm(metres[1:] - metres[0], axis=1).tolist()
        return (down, across) if down and across else None

    @cached_property
    def _round(self) -> float:
        """How far x runs around the globe, where that matters, and else too far to matter."""
        if self.crs.is_geographic:
            return 360
        corners = self.in_own_crs(shapely.get_coordinates(self.frame))
        back = reprojected(reprojected(corners, self.crs, WGS84), WGS84, self.crs)
        return jump if (jump := abs(back - corners)[:, 0].max()) > _EARTH_RADIUS else 1e12

    @property
    def aspect(self) -> float:
        """A pixel's width over its height on the ground. In degrees it is a half at 60°."""
        down, across = self.pixel_size or (1, 1)
        return 1 if abs(across / down - 1) < SAME_SIZE else across / down


@cache
def crs_named(name: str) -> Any:
    from rasterio.crs import CRS

    return CRS.from_user_input(name)


def reprojected(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """(..., 2) coordinates in another CRS, with east first in both, or NaN if there is no way."""
    from rasterio import Env
    from rasterio.warp import transform

    with Env():  # which keeps PROJ's complaints off the terminal
        if source == target:
            return points
        try:  # in pieces, since it answers with lists
            pieces = np.array_split(points.reshape(-1, 2), points.size // 2**18 + 1)
            moved = np.hstack([transform(source, target, *piece.T) for piece in pieces])
        except Exception:  # PROJ's errors come as private classes
            return np.full(points.shape, np.nan)
    return moved.T.reshape(points.shape)


def unwrapped(ring: np.ndarray) -> np.ndarray:
    """A ring on the antimeridian goes on past 180°, and not around the globe."""
    return np.stack([np.unwrap(ring[..., 0], period=360), ring[..., 1]], axis=-1)
