"""GeoTIFF and other rasters, which GDAL reads by windows. Needs the `geo` extra."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from rsdet_reference.errors import InputError
from rsdet_reference.geo.place import Place
from rsdet_reference.imagery.local_files import open_local
from rsdet_reference.imagery.scene import MOST_PIXELS, Scene, Shape, Window, too_large

MOST_SCENE_PIXELS = 10**11  # half a day of scanning for a small model on a CPU
_MOST_SIDE = 1024  # of a tile in memory, unless the input is larger
_SETTINGS = {
    # GDAL's default is 5% of the machine's memory. This holds a row of tiles of a striped file.
    "GDAL_CACHEMAX": 512 * 2**20,
    # To find a file's companions, GDAL would otherwise list its whole folder at each opening.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
}
_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


@contextmanager
def open_raster(path: Path) -> Iterator["Raster"]:
    with rasterio.Env(**_SETTINGS), ExitStack() as files:
        with _explained(str(path)), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            first = files.enter_context(open_local(path))
            names = first.subdatasets[1:] if first.driver == "GTiff" else []
            pages = [files.enter_context(rasterio.open(name, driver="GTiff")) for name in names]
            pages = [page for page in pages if 4 * page.width > first.width]  # no thumbnails
            raster = Raster([first, *pages], str(path))
        yield raster


class Raster(Scene):
    def __init__(self, pages: Sequence[Any], name: str) -> None:
        """Several pages of a TIFF are its bands, as in Ultralytics' multispectral images."""
        file = pages[0]
        if not file.count or len(set(file.dtypes)) > 1 or "complex" in file.dtypes[0]:
            raise InputError(f"{name} needs bands of one real type, but has {file.dtypes}")
        if len(pages) > 1 and any(
            (page.shape, page.dtypes) != (file.shape, file.dtypes[:1]) for page in pages
        ):
            raise InputError(
                f"{name} has {len(pages)} pages, which are not single bands of one size and type; "
                "save the page that you mean as a file of its own"
            )
        if math.prod(file.shape) > MOST_SCENE_PIXELS:
            raise InputError(
                f"{name} has more than {MOST_SCENE_PIXELS:,} pixels, which is the limit; "
                "give its parts as separate files"
            )
        self.name, self._file, self._pages, self.nodata = name, file, pages, file.nodata
        self.height, self.width, self.bands = file.height, file.width, file.count * len(pages)
        self.dtype, meanings = file.dtypes[0], file.colorinterp
        self._check_size(math.prod(file.block_shapes[0]))
        self.has_alpha = file.count > 1 and meanings[-1] == ColorInterp.alpha
        if all(colour in meanings for colour in _COLOURS):
            self.colours = tuple(meanings.index(colour) + 1 for colour in _COLOURS)
        self._palette = None
        if meanings[0] == ColorInterp.palette and self.bands - self.has_alpha == 1:
            self._palette = np.array(list(file.colormap(1).values()), np.uint8).T  # RGBA
            self.bands, self.dtype, self.nodata, self.has_alpha = 3, "uint8", None, False

    @cached_property
    def place(self) -> Place | None:
        crs, grid = self._file.crs, self._file.transform
        if not crs or grid.is_identity:
            return None
        return Place(crs, np.reshape(grid[:6], (2, 3)), *self.shape)

    def read(self, window: Window) -> np.ndarray:
        self._check_size(window.width * window.height // self.step**2)
        return self._read(**self._where(window))

    def reduced(self, tile: Shape, size: int) -> "Raster":
        own = copy(self)
        own.step = max(1, min(math.ceil(max(tile) / _MOST_SIDE), min(tile) // size))
        return own

    def overview(self, step: int, bands: Sequence[int]) -> np.ndarray:
        shape = math.ceil(self.height / step), math.ceil(self.width / step)
        if self._palette is None and len(self._pages) == 1:
            return self._read(out_shape=shape, indexes=list(bands))
        return self._read(out_shape=shape)[[band - 1 for band in bands]]

    def mask(self, window: Window) -> np.ndarray | None:
        where = self._where(window)
        with _explained(self.name):
            if self._palette is not None:
                opaque = self._palette[3].take(self._file.read(1, **where), mode="clip") > 0
                return opaque & (self._file.read_masks(1, **where) > 0)
            if self._file.mask_flag_enums[0] in ([], [MaskFlags.per_dataset]):  # a mask band
                return self._file.read_masks(1, **where) > 0
        return None

    def _where(self, window: Window) -> dict[str, Any]:
        return {
            "window": rasterio.windows.Window(*window),
            "out_shape": self.shape_of((window.height, window.width)),
            "resampling": Resampling.average if self._palette is None else Resampling.nearest,
        }

    def _read(self, **what: Any) -> np.ndarray:
        with _explained(self.name):
            pages = [page.read(**what) for page in self._pages]
        if self._palette is not None:
            return self._palette[:3].take(pages[0][0], axis=1, mode="clip")
        return np.concatenate(pages) if len(pages) > 1 else pages[0]

    def _check_size(self, pixels: int) -> None:
        pixel_bytes = self.bands * np.dtype(self.dtype).itemsize
        if pixels * max(4, pixel_bytes) > 4 * MOST_PIXELS:  # a deep pixel counts as several
            raise too_large(self.name)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        raise InputError(f"cannot read the image {name}: {error.__cause__ or error}") from error
    except UnicodeEncodeError as error:
        raise InputError(f"GDAL needs names in UTF-8, which {name} is not; rename it") from error
