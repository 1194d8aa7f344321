"""GeoTIFF and other rasters, which GDAL reads by windows. Needs the `geo` extra."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.warp import transform

from rsdet_reference.errors import InputError
from rsdet_reference.imagery.scene import MOST_PIXELS, Scene, Window, too_large

# GDAL's own default is 5% of the machine's memory. This holds a row of tiles of a striped file.
_CACHE_BYTES = 512 * 2**20
_COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


@contextmanager
def open_raster(path: Path) -> Iterator["Raster"]:
    # To find a file's companions, GDAL would otherwise list its whole folder at each opening.
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_READDIR_LIMIT_ON_OPEN=10):
        with _explained(str(path)), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            file = rasterio.open(path.absolute())
        with file:
            yield Raster(file, str(path))


class Raster(Scene):
    def __init__(self, file: Any, name: str) -> None:
        if not file.count or len(set(file.dtypes)) > 1 or "complex" in file.dtypes[0]:
            raise InputError(f"{name} needs bands of one real type, but has {file.dtypes}")
        self.name, self._file, self.nodata = name, file, file.nodata
        self.height, self.width, self.bands = file.height, file.width, file.count
        self.dtype, meanings = file.dtypes[0], file.colorinterp
        self._check_size(math.prod(file.block_shapes[0]))
        self.has_alpha = file.count > 1 and meanings[-1] == ColorInterp.alpha
        if all(colour in meanings for colour in _COLOURS):
            self.colours = tuple(meanings.index(colour) + 1 for colour in _COLOURS)
        self._palette = None
        if meanings == (ColorInterp.palette,):
            self._palette = np.array(list(file.colormap(1).values()), np.uint8).T[:3]
            self.bands, self.dtype, self.nodata = 3, "uint8", None

    def read(self, window: Window) -> np.ndarray:
        self._check_size(window.width * window.height)
        return self._read(window=rasterio.windows.Window(*window))

    def overview(self, step: int, bands: Sequence[int]) -> np.ndarray:
        shape = math.ceil(self.height / step), math.ceil(self.width / step)
        return self._read(out_shape=shape, indexes=list(bands) if self._palette is None else None)

    def mask(self, window: Window) -> np.ndarray | None:
        if self._file.mask_flag_enums[0] == [MaskFlags.per_dataset] or self._palette is not None:
            with _explained(self.name):
                return self._file.read_masks(1, window=rasterio.windows.Window(*window)) > 0
        return None

    def longitudes_and_latitudes(self, points: np.ndarray) -> np.ndarray | None:
        crs, grid = self._file.crs, self._file.transform
        if not crs or not (crs.is_geographic or crs.is_projected) or grid.is_identity:
            return None
        x, y = np.reshape(grid, (3, 3))[:2] @ [*points.reshape(-1, 2).T, np.ones(points.size // 2)]
        try:
            degrees = transform(crs, "EPSG:4326", x, y)
        except Exception as error:  # PROJ's errors come as private classes
            raise InputError(f"{self.name} can't be placed in WGS 84: {error}") from error
        return np.transpose(degrees).reshape(points.shape)

    def _read(self, **what: Any) -> np.ndarray:
        with _explained(self.name):
            pixels = self._file.read(**what)
        return pixels if self._palette is None else self._palette[:, pixels[0]]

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
