"""The part of a scene that holds data, as polygons."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry import shape

from rsdet_reference.geo.regions import Region, as_region, windows_on
from rsdet_reference.imagery.bands import ends_in_a_mask
from rsdet_reference.imagery.nodata import has_room_for_fills, no_data
from rsdet_reference.imagery.opening import open_scene, version_of
from rsdet_reference.imagery.scene import Window
from rsdet_reference.imagery.tiles import tile_grid

_PIECE, _SPECK = 2048, 64  # pixels on a side, and in all


def footprint_of(path: Path, near: Region | None = None) -> Region:
    """The part of a georeferenced image that holds data, in its pixels, without specks.

    With `near`, no gaps are looked for away from that region.
    """
    return _footprint(path.absolute(), near, version_of(path))


@lru_cache(maxsize=2**15)
def _footprint(path: Path, near: Region | None, _version: object) -> Region:
    from rasterio import Affine, features

    with open_scene(path) as scene:
        frame, gaps = as_region(scene.whole), []
        tagged = scene.nodata is not None or scene.mask(Window(0, 0, 1, 1)) is not None
        alpha = ends_in_a_mask(scene)
        if not (alpha or tagged or has_room_for_fills(np.dtype(scene.dtype))):
            return frame
        for window in windows_on(near, tile_grid(*scene.shape, _PIECE, 0)):
            if (absent := no_data(scene, window, scene.read(window), alpha=alpha)).any():
                cells = features.sieve(absent.astype(np.uint8), min(_SPECK, absent.size - 1) or 1)
                found = features.shapes(cells, cells > 0, transform=Affine.translation(*window[:2]))
                gaps += [shape(outline) for outline, _ in found]
    return frame.difference(shapely.union_all(gaps)).simplify(1) if gaps else frame
