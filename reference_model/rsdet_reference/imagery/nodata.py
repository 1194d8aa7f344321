"""Which pixels of a scene hold no measurement."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.ndimage import binary_dilation, find_objects, label

from rsdet_reference.boxes import Detections
from rsdet_reference.imagery.scene import Scene, Shape, Window

# No sensor gives values this far out, and the usual fills of floats and signed types lie there.
_LOWEST, _HIGHEST, _OTHER_FILL = -9999, 1e20, -999
_CORNER, _OVERVIEW_SIDE = 4, 512  # pixels
_FOOTPRINT = 2 / 3  # of the scene's height or width
_NEARLY_WHITE, _FRINGE = 245, 2  # what JPEG makes of a white collar's edge


class Collar(NamedTuple):
    """What a clipped or rotated scene was filled up with, without a tag to say so."""

    value: np.generic
    region: np.ndarray  # about where it lies, in an overview
    shape: Shape  # of the scene

    def within(self, window: Window, pixels: np.ndarray) -> np.ndarray:
        rows, columns = (
            np.arange(start, start + count) * cells // side
            for start, count, cells, side in zip(
                window[1::-1], window[:1:-1], self.region.shape, self.shape, strict=True
            )
        )
        filled = _is_fill(pixels, self.value).all(axis=0) & self.region[np.ix_(rows, columns)]
        return binary_dilation(filled, iterations=_FRINGE) if _is_white(self.value) else filled


_COLLARS: WeakKeyDictionary[Scene, Collar | None] = WeakKeyDictionary()


def missing(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """Marks the single values that are tagged as no-data, or can't be a measurement."""
    absent = np.zeros(pixels.shape, bool) if nodata is None else pixels == nodata
    if pixels.dtype.kind != "u" and pixels.itemsize > 1:
        absent |= ~((pixels > _LOWEST) & (pixels < np.float64(_HIGHEST)))
        absent |= pixels == _OTHER_FILL
    return absent


def collar_of(scene: Scene) -> Collar | None:
    if scene not in _COLLARS:  # finding it may take a pass over the whole file
        value = _flat_corner(scene)
        _COLLARS[scene] = None if value is None else _collar(scene, value)
    return _COLLARS[scene]


def _flat_corner(scene: Scene) -> np.generic | None:
    """Ground may be flat too, so only black, white and a float's large values count."""
    height, width = min(_CORNER, scene.height), min(_CORNER, scene.width)
    for top in (0, scene.height - height):
        for left in (0, scene.width - width):
            corner = scene.read(Window(left, top, width, height))[: scene.bands - scene.has_alpha]
            value = corner.flat[0]
            is_white = value >= -_LOWEST if corner.dtype.kind == "f" else saturated(value)
            if (value <= 0 or is_white) and (corner == value).all():
                return None if missing(corner, None).all() else value
    return None


def _collar(scene: Scene, value: np.generic) -> Collar | None:
    """A collar lies around one large footprint. A plain background lies around single objects."""
    (coarse,) = scene.overview(max(scene.shape) // _OVERVIEW_SIDE + 1, [1])
    filled = _is_fill(coarse, value)
    has_a_footprint = any(
        extent.stop - extent.start > _FOOTPRINT * side
        for region in find_objects(label(~filled & ~missing(coarse, scene.nodata))[0])
        for extent, side in zip(region, coarse.shape, strict=True)
    )
    if not (has_a_footprint or (coarse.itemsize > 1 and saturated(np.asarray(value)))):
        return None
    regions, _ = label(np.pad(filled, 1, constant_values=True))  # a white roof further in is a roof
    return Collar(value, binary_dilation(regions[1:-1, 1:-1] == regions[0, 0]), scene.shape)


def _is_fill(pixels: np.ndarray, value: np.generic) -> np.ndarray:
    return pixels >= _NEARLY_WHITE if _is_white(value) else pixels == value


def _is_white(value: np.generic) -> bool:
    return value.itemsize == 1 and value.item() == 255


def saturated(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.zeros(values.shape, bool)
    return values == np.iinfo(values.dtype).max


def no_data(
    scene: Scene,
    window: Window,
    pixels: np.ndarray,
    collar: Collar | None = None,
    *,
    alpha: bool = True,
) -> np.ndarray:
    """Marks the pixels of a window in which no band holds data.

    `alpha` is False where the band that is marked as transparency is read as data.
    """
    absent = np.zeros(pixels.shape[1:], bool)
    if alpha and scene.has_alpha:
        absent, pixels = pixels[-1] == 0, pixels[:-1]
    absent |= missing(pixels, scene.nodata).all(axis=0)
    if (shown := scene.mask(window)) is not None:
        absent |= ~shown
    return absent | collar.within(window, pixels) if collar else absent


def on_data(found: Detections, absent: np.ndarray) -> Detections:
    """Leave out the boxes that have their centre, and most of their area, on no-data."""
    if not absent.any():
        return found
    # By 9 × 9 points in each, of which the middle one is its centre.
    corners = found.outlines().double().numpy()
    shares = (np.indices((9, 9)).reshape(2, -1).T + 0.5) / 9
    points = corners[:, :1] + shares @ (corners[:, [1, 3]] - corners[:, :1])
    pixels = points.astype(int).clip(0, np.array(absent.shape[::-1]) - 1)
    void = absent[pixels[..., 1], pixels[..., 0]]
    return found.select(torch.from_numpy(~(void[:, len(shares) // 2] & (void.mean(axis=1) > 0.5))))
