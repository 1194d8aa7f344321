"""Which pixels of a scene hold no measurement."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.ndimage import find_objects, label

from rsdet_reference.boxes import Detections
from rsdet_reference.imagery.scene import Scene, Window

# No sensor gives values this far out, and all the usual fills of floats and signed types lie there.
_LOWEST, _HIGHEST = -9999, 1e20
_CORNER, _OVERVIEW_SIDE = 4, 1024  # pixels
_FOOTPRINT = 2 / 3  # of the scene's height or width
_COLLARS: WeakKeyDictionary[Scene, float | None] = WeakKeyDictionary()


def missing(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """Marks the single values that are tagged as no-data, or can't be a measurement."""
    absent = np.zeros(pixels.shape, bool) if nodata is None else pixels == nodata
    if pixels.dtype.kind != "u" and pixels.itemsize > 1:
        absent |= ~((pixels > _LOWEST) & (pixels < np.float64(_HIGHEST)))
    return absent


def collar_of(scene: Scene) -> float | None:
    if scene not in _COLLARS:  # finding it may take a pass over the whole file
        _COLLARS[scene] = _find_collar(scene)
    return _COLLARS[scene]


def _find_collar(scene: Scene) -> float | None:
    """The value with which a clipped or rotated scene was filled up, without a tag to say so.

    Black and white are also real colours. They count only if they fill a corner, and lie around
    one large footprint and not around single objects.
    """
    height, width = min(_CORNER, scene.height), min(_CORNER, scene.width)
    for top in (0, scene.height - height):
        for left in (0, scene.width - width):
            corner = scene.read(Window(left, top, width, height))
            value = corner.flat[0]
            if (value <= 0 or saturated(value)) and (corner == value).all():
                return value if _has_a_footprint(scene, value) else None
    return None


def _has_a_footprint(scene: Scene, fill: float) -> bool:
    (coarse,) = scene.overview(max(scene.shape) // _OVERVIEW_SIDE + 1, [1])
    return any(
        extent.stop - extent.start > _FOOTPRINT * side
        for region in find_objects(label(coarse != fill)[0])
        for extent, side in zip(region, coarse.shape, strict=True)
    )


def saturated(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.zeros(values.shape, bool)
    return values == np.iinfo(values.dtype).max


def no_data(
    scene: Scene,
    window: Window,
    pixels: np.ndarray,
    collar: float | None = None,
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
    if collar is not None and (filled := (pixels == collar).all(axis=0)).any():
        # Only what reaches the edge is collar. A white roof further in is a roof.
        regions, _ = label(np.pad(filled, 1, constant_values=True))
        absent |= regions[1:-1, 1:-1] == regions[0, 0]
    return absent


def on_data(found: Detections, absent: np.ndarray) -> Detections:
    """Leave out the boxes that have their centre, and most of their area, on no-data."""
    if not absent.any():
        return found
    last = np.tile(absent.shape[::-1], 2) - 1
    inner = (found.boxes.double().numpy() - [0, 0, 1e-3, 1e-3]).astype(int).clip(0, last)
    void = [
        absent[(y1 + y2) // 2, (x1 + x2) // 2] and absent[y1 : y2 + 1, x1 : x2 + 1].mean() > 0.5
        for x1, y1, x2, y2 in inner.tolist()
    ]
    return found.select(torch.from_numpy(~np.array(void, bool)))
