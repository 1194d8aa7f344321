"""Running any detector over a scene that is too large for it."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.boxes import Detections
from rsdet_reference.console import progress_bar
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.geo.regions import windows_on
from rsdet_reference.imagery import ImageLike, Window, open_scene
from rsdet_reference.imagery.nodata import no_data, on_data
from rsdet_reference.imagery.tiles import tile_grid
from rsdet_reference.inference.merging import merge_tiles

Detect = Callable[[list[Tensor]], Sequence[Detections]]
Tile = tuple[Tensor, np.ndarray]  # its pixels, and which of them hold no data
ByTile = MutableMapping[Window, Detections]


def scan(
    scene: ImageLike, detect: Detect, tile: int = 640, overlap: int | None = None, *, batch: int = 4
) -> Detections:
    """Detect tile by tile, and give each object once, in the scene's pixels, best first.

    Args:
        scene: A path, a PIL image, an (H, W, C) array or a (C, H, W) tensor. A raster file is
            read by windows. Tiles without data are skipped, and boxes on no-data are dropped.
        detect: Maps a list of (C, H, W) tensors, in the scene's own dtype, to their detections.
            Where these have corners, so has the result.
        tile: The side of a tile, in pixels. Where the scene is smaller, so are the tiles.
        overlap: The pixels that neighbours share; by default a fifth of the tile.
        batch: The most tiles in one call of `detect`.
    """
    require_at_least(1, batch=batch)

    def read(window: Window) -> Tile:
        pixels = opened.read(window)
        # A copy, so that `detect` may change it without touching the next tile.
        copy = torch.from_numpy(np.array(pixels, pixels.dtype.name, order="C"))
        return copy, no_data(opened, window, pixels)

    def detect_on_data(tiles: list[Tile]) -> Iterator[Detections]:
        results = list(detect([pixels for pixels, _ in tiles]))
        if len(results) != len(tiles):
            raise InputError(f"detect gave {len(results)} results for {len(tiles)} tiles")
        for result, (_, absent) in zip(results, tiles, strict=True):
            # Copies, since a slice would keep all of a model's output alive.
            with torch.no_grad():
                own = result.to("cpu", copy=True)
            yield on_data(own, absent)

    with open_scene(scene) as opened:
        grid = tile_grid(*opened.shape, tile, overlap)
        found = scan_tiles(windows_on(None, grid), read, detect_on_data, batch, {})
    return merge_tiles(grid, found)


def scan_tiles(
    windows: Sequence[Window],
    read: Callable[[Window], Tile],
    detect: Callable[[list[Tile]], Iterable[Detections]],
    batch: int,
    found: ByTile,
) -> dict[Window, Detections]:
    """`found` gets each tile's detections as they come. The tiles that it has are not read."""
    with progress_bar(quiet=len(windows) < 50) as bar:
        left = (w for w in bar.track(windows, description="Scanning") if w not in found)
        tiles = ((w, tile) for w in left if not (tile := read(w))[1].all())
        while chunk := dict(islice(tiles, batch)):
            found.update(zip(chunk, detect(list(chunk.values())), strict=True))
    return {window: found[window] for window in windows if window in found}
