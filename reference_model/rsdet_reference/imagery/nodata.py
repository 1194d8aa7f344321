"""Which pixels of a scene hold no measurement: those that its file marks, or that can't be one."""

import numpy as np
import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.imagery.scene import Scene, Window

# No sensor gives values this far out, and the usual fills of floats and signed types lie there.
_LOWEST, _HIGHEST, _OTHER_FILL = -9999, 1e20, -999
_ENDS = 0, 32767, 65535


def missing(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """Marks the single values that are tagged as no-data, or can't be a measurement."""
    absent = np.zeros(pixels.shape, bool) if nodata is None else pixels == nodata
    if has_room_for_fills(pixels.dtype):
        absent |= ~((pixels > _LOWEST) & (pixels < np.float64(_HIGHEST)))
        absent |= pixels == _OTHER_FILL
    return absent


def telling(values: np.ndarray) -> np.ndarray:
    """Those that say something about a scene's range, which saturation and untagged fills don't."""
    inner = values[~np.isin(values, _ENDS)]
    return inner if inner.size else values


def no_data(scene: Scene, window: Window, pixels: np.ndarray, *, alpha: bool = True) -> np.ndarray:
    """Marks the pixels of a window in which no band holds data.

    `alpha` is False where the band that is marked as transparency is read as data.
    """
    absent = np.zeros(pixels.shape[1:], bool)
    if alpha and scene.has_alpha:
        absent, pixels = pixels[-1] == 0, pixels[:-1]
    absent |= missing(pixels, scene.nodata).all(axis=0)
    return absent if (shown := scene.mask(window)) is None else absent | ~shown


def has_room_for_fills(dtype: np.dtype) -> bool:
    return dtype.kind != "u" and dtype.itemsize > 1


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
