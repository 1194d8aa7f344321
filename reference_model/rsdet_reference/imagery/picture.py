"""JPEG, PNG and their like, which Pillow decodes whole."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from rsdet_reference.errors import InputError
from rsdet_reference.geo.place import Place
from rsdet_reference.imagery.scene import MOST_PIXELS, Scene, Window, cut, too_large

_Turn = Image.Transpose
_TURNS = {
    2: _Turn.FLIP_LEFT_RIGHT,
    3: _Turn.ROTATE_180,
    4: _Turn.FLIP_TOP_BOTTOM,
    5: _Turn.TRANSPOSE,
    6: _Turn.ROTATE_270,
    7: _Turn.TRANSVERSE,
    8: _Turn.ROTATE_90,
}
_DEEP_MODES = {"I": "int32", "F": "float32", "I;16": "uint16", "I;16L": "uint16", "I;16B": "uint16"}


class Picture(Scene):
    """8-bit RGB or one deeper band, turned upright by its EXIF tag. Decoded on the first read."""

    def __init__(self, image: Image.Image, name: str) -> None:
        if image.width * image.height > MOST_PIXELS:
            raise too_large(name)
        self.name, self._image = name, image
        orientation = _orientation(image)
        self._turn = _TURNS.get(orientation)
        self.width, self.height = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
        self.dtype = _DEEP_MODES.get(image.mode, "uint8")
        self.bands = 3 if self.dtype == "uint8" else 1

    def read(self, window: Window) -> np.ndarray:
        return cut(self._pixels, window)

    def mask(self, window: Window) -> np.ndarray | None:
        return None if self._opaque is None else cut(self._opaque, window)

    @cached_property
    def place(self) -> Place | None:
        return place_of_picture(self.name) if self._turn is None else None

    @cached_property
    def _pixels(self) -> np.ndarray:
        with _explained(self.name):
            image = self._upright()
            if self.bands == 3 and image.mode != "RGB":
                image = (image.convert("RGBA") if self._has_alpha else image).convert("RGB")
            return np.atleast_3d(np.array(image, self.dtype)).transpose(2, 0, 1)

    @cached_property
    def _opaque(self) -> np.ndarray | None:
        if not self._has_alpha:
            return None
        with _explained(self.name):
            return np.asarray(self._upright().convert("RGBA").getchannel("A")) > 0

    @property
    def _has_alpha(self) -> bool:
        return self.bands == 3 and self._image.has_transparency_data

    def _upright(self) -> Image.Image:
        return self._image if self._turn is None else self._image.transpose(self._turn)


def place_of_picture(name: str) -> Place | None:
    """From the file beside it in which GDAL keeps a picture's CRS."""
    if not os.path.exists(f"{name}.aux.xml") or find_spec("rasterio") is None:  # noqa: PTH110
        return None
    from rsdet_reference.imagery.raster import open_raster

    with open_raster(Path(name)) as raster:
        return raster.place


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own method would decode the pixels, to look for a tag behind them.
        exif = Image.Image.getexif(image) if "exif" in image.info else {}
        return exif.get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show such an image as it is stored
        return 1


def open_picture(path: Path) -> Image.Image:
    with _explained(str(path)), warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
        return Image.open(path)


def is_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only the high byte of such a PNG."""
    return image.mode not in _DEEP_MODES and ";16" in str(getattr(image, "tile", ""))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise too_large(name) from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot read the image {name}: {error}") from error
