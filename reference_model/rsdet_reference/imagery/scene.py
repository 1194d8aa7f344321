"""An image that can be read by windows, wherever its pixels lie."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsdet_reference.errors import InputError

MOST_PIXELS = 170_000_000  # decoded in one piece; 13,000 × 13,000 fits


class Window(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Scene(ABC):
    """Pixels come as (bands, height, width) arrays, in the scene's own type."""

    name: str
    height: int
    width: int
    bands: int
    dtype: str
    has_alpha = False  # the last band is marked as transparency
    colours: tuple[int, ...] | None = None  # the bands marked red, green and blue, from 1
    nodata: float | None = None

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """The pixels of a window that lies inside the scene."""

    def overview(self, step: int, bands: Sequence[int]) -> np.ndarray:
        """About every `step`-th pixel of some bands, counted from 1."""
        return self.read(self.whole)[[band - 1 for band in bands], ::step, ::step]

    def mask(self, window: Window) -> np.ndarray | None:
        """Which pixels hold data, where a file says so apart from their values."""
        return None

    def is_blank(self, window: Window, pixels: np.ndarray) -> bool:
        """Whether a window, of which these are the pixels, holds no data at all."""
        if (mask := self.mask(window)) is not None:
            return not mask.any()
        if self.has_alpha and not pixels[-1].any():
            return True
        return bool(missing(pixels, self.nodata).all())

    def longitudes_and_latitudes(self, points: np.ndarray) -> np.ndarray | None:
        """WGS 84 degrees for (..., 2) pixel positions, or None without a place on the map."""
        return None


class ArrayScene(Scene):
    def __init__(self, pixels: np.ndarray) -> None:
        self.name, self._pixels, self.dtype = "the image", pixels, pixels.dtype.name
        self.bands, self.height, self.width = pixels.shape

    def read(self, window: Window) -> np.ndarray:
        return cut(self._pixels, window)


def cut(pixels: np.ndarray, window: Window) -> np.ndarray:
    left, top, width, height = window
    return pixels[:, top : top + height, left : left + width]


def missing(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """Marks the values that are no measurement."""
    absent = ~np.isfinite(pixels) if pixels.dtype.kind == "f" else np.zeros(pixels.shape, bool)
    return absent if nodata is None else absent | (pixels == nodata)


def too_large(name: str) -> InputError:
    return InputError(
        f"{name} would need more than {MOST_PIXELS:,} pixels decoded in one piece, which is the "
        "limit; save it as a tiled GeoTIFF (gdal_translate -co TILED=YES), and use it in tiles"
    )
