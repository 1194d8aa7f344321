"""Where a raster's pixels lie on the ground."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_EARTH_RADIUS = 6_371_000  # metres; a sphere is within 0.6% of WGS 84


@dataclass(frozen=True, eq=False)
class Place:
    crs: Any  # rasterio's
    grid: np.ndarray  # the geotransform, as a 2 × 3 matrix
    height: int
    width: int

    def in_own_crs(self, points: np.ndarray) -> np.ndarray:
        """Map coordinates for (..., 2) pixel positions."""
        return points @ self.grid[:, :2].T + self.grid[:, 2]

    def in_degrees(self, points: np.ndarray) -> np.ndarray | None:
        """Longitudes from -180 to 180 and latitudes, or None if the CRS has no way to WGS 84."""
        from rasterio import Env
        from rasterio.warp import transform

        x, y = self.in_own_crs(points).reshape(-1, 2).T
        try:
            with Env():  # which keeps PROJ's complaints off the terminal
                degrees = np.transpose(transform(self.crs, "EPSG:4326", x, y))
        except Exception:  # PROJ's errors come as private classes
            return None
        if not (np.isfinite(degrees).all() and (abs(degrees[:, 1]) <= 90).all()):
            return None
        degrees[:, 0] -= 360 * np.round(degrees[:, 0] / 360)
        return degrees.reshape(points.shape)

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
    def outline(self) -> np.ndarray:
        """Four corners, a pixel inside the edges so that abutting rasters don't overlap."""
        right, bottom = self.width - 1, self.height - 1
        corners = np.array([[1, 1], [right, 1], [right, bottom], [1, bottom]])
        degrees = self.in_degrees(corners)
        return self.in_own_crs(corners) if degrees is None else unwrapped(degrees)


def unwrapped(ring: np.ndarray) -> np.ndarray:
    """A ring on the antimeridian goes on past 180°, and not around the globe."""
    return np.column_stack([np.unwrap(ring[:, 0], period=360), ring[:, 1]])
