"""Running any detector over a scene that is too large for it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.boxes import Detections
from rsdet_reference.console import progress_bar
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.imagery import ImageLike, Scene, Window, open_scene
from rsdet_reference.imagery.tiles import default_overlap, tile_grid
from rsdet_reference.inference.merging import merge_tiles

Detect = Callable[[list[Tensor]], Sequence[Detections]]


def scan(
    scene: ImageLike, detect: Detect, tile: int = 640, overlap: int | None = None, *, batch: int = 4
) -> Detections:
    """Detect tile by tile, and give each object once, in the scene's pixels, best first.

    Args:
        scene: A path, a PIL image, an (H, W, C) array or a (C, H, W) tensor. A raster file is
            read by windows, and tiles that hold no data are skipped.
        detect: Maps a list of (C, H, W) tensors, in the scene's own dtype, to their detections.
        tile: The side of a tile, in pixels. Where the scene is smaller, so are the tiles.
        overlap: The pixels that neighbours share; by default a fifth of the tile.
        batch: The most tiles in one call of `detect`.
    """
    require_at_least(1, batch=batch)
    overlap = default_overlap(tile) if overlap is None else overlap
    found: dict[Window, Detections] = {}
    with open_scene(scene) as opened:
        grid = tile_grid(opened.height, opened.width, tile, overlap)
        tiles = _tiles_with_data(opened, [window for row in grid for window in row])
        while chunk := dict(islice(tiles, batch)):
            results = list(detect(list(chunk.values())))
            if len(results) != len(chunk):
                raise InputError(f"detect gave {len(results)} results for {len(chunk)} tiles")
            for window, result in zip(chunk, results, strict=True):
                # Copies, since a slice would keep all of a model's output alive.
                found[window] = Detections(*(part.detach().to("cpu", copy=True) for part in result))
    return merge_tiles(grid, found)


def _tiles_with_data(scene: Scene, windows: list[Window]) -> Iterator[tuple[Window, Tensor]]:
    with progress_bar(quiet=len(windows) < 50) as bar:
        for window in bar.track(windows, description="Scanning"):
            pixels = scene.read(window)
            if not scene.is_blank(window, pixels):
                # A copy, so that `detect` may change it without touching the next tile.
                yield window, torch.from_numpy(np.array(pixels, pixels.dtype.name, order="C"))
