"""An image that can be read by windows, wherever its pixels lie."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor

from rsdet_reference.errors import InputError
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.regions import Window

MOST_PIXELS = 170_000_000  # decoded in one piece; 13,000 × 13,000 fits

Shape = tuple[int, int]  # height and width
Pixels = TypeVar("Pixels", np.ndarray, Tensor)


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
    step = 1  # each pixel that is read stands for so many of the window, down and across

    @property
    def shape(self) -> Shape:
        return self.height, self.width

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def place(self) -> Place | None:
        """None unless the file has a CRS and a geotransform."""
        return None

    @abstractmethod
    def read(self, window: Window) -> np.ndarray:
        """The pixels of a window that lies inside the scene."""

    def reduced(self, tile: Shape, size: int) -> "Scene":
        """The same scene, with a `step` where large tiles would fill the memory only to shrink."""
        return self

    def shape_of(self, shape: Shape) -> Shape:
        """The pixels that a window of this height and width is read as."""
        return -(-shape[0] // self.step), -(-shape[1] // self.step)

    def overview(self, step: int, bands: Sequence[int]) -> np.ndarray:
        """About every `step`-th pixel of some bands, counted from 1."""
        return self.read(self.whole)[[band - 1 for band in bands], ::step, ::step]

    def mask(self, window: Window) -> np.ndarray | None:
        """Which pixels hold data, where a file says so apart from its bands."""
        return None


class ArrayScene(Scene):
    def __init__(self, pixels: np.ndarray) -> None:
        self.name, self._pixels, self.dtype = "the image", pixels, pixels.dtype.name
        self.bands, self.height, self.width = pixels.shape

    def read(self, window: Window) -> np.ndarray:
        return cut(self._pixels, window)


def cut(pixels: Pixels, window: Window) -> Pixels:
    left, top, width, height = window
    return pixels[..., top : top + height, left : left + width]


def too_large(name: str) -> InputError:
    return InputError(
        f"{name} would need more than {MOST_PIXELS:,} pixels decoded in one piece, which is the "
        "limit; save it as a tiled GeoTIFF (gdal_translate -co TILED=YES), and use it in tiles"
    )
