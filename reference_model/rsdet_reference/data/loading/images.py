"""Training images before augmentation: whole, or as random tiles of large scenes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.config.groups import MOST_SIZE
from rsdet_reference.data.loading.cache import ImageCache
from rsdet_reference.data.loading.tiles import tile_of, tiles_on
from rsdet_reference.data.sample import Sample
from rsdet_reference.geo.regions import Region, as_region, pixels_in
from rsdet_reference.imagery import Bands, Shape, Window, open_scene
from rsdet_reference.imagery.picture import Picture
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.imagery.scene import MOST_PIXELS
from rsdet_reference.imagery.sizing import grey_of, pad, resize

_ON_AN_OBJECT = 0.75  # the share of tiles; the others lie anywhere, to teach the background
_LARGE = 2**21  # pixels


class _Source(NamedTuple):
    """Arrays, since a spawned worker would need a file descriptor for each tensor."""

    path: Path
    shape: Shape
    tile: Shape | None
    region: Region | None
    covering: list[Window]  # the tiles on that region
    objects: list[np.ndarray]  # the fields of `Objects`, for every row
    ignore: np.ndarray
    outlines: shapely.STRtree  # so that a tile costs the same in a scene of any size
    real: np.ndarray  # the boxes that aren't ignored
    weights: np.ndarray  # theirs in a draw, cumulative; all classes weigh the same


class Sources:
    def __init__(
        self,
        samples: Sequence[Sample],
        bands: Bands,
        scale: Scale | None,
        memory: int,
        size: int = MOST_SIZE,
        shared: bool = False,
    ) -> None:
        """Decoded images are kept in `memory` bytes, which forked workers may have `shared`.

        `size` is the side of a model's input.
        """
        self.bands, self._side, self._size = bands, scale.tile if scale else 0, size
        dtype = np.dtype("float32" if bands.low else "uint8")
        needs = [math.prod(s.shape) * bands.channels * dtype.itemsize for s in samples]
        # Any picture must fit, or it would be decoded again for each of its tiles.
        memory = min(sum(needs), max(memory, min(max(needs), 4 * MOST_PIXELS)))
        self._cache = ImageCache(len(samples), memory, dtype.name, shared)
        self._by_windows: dict[int, bool] = {}
        real = [s.objects for s in samples]
        counts = np.bincount(np.concatenate([own.labels.numpy() for own in real]))
        self._sources = [
            _Source(
                s.path,
                s.shape,
                tile_of(s, scale),
                s.region,
                [] if s.region is None else tiles_on(s, scale, 0),
                [part.numpy() for part in vars(s.labelled).values() if part is not None],
                s.ignore.numpy(),
                shapely.STRtree(s.outlines),
                own.boxes.numpy(),
                np.cumsum(1 / counts[own.labels.numpy()]),
            )
            for s, own in zip(samples, real, strict=True)
        ]

    def __len__(self) -> int:
        return len(self._sources)

    def is_dear(self, index: int) -> bool:
        """Whether a large picture would have to be decoded for one tile."""
        source = self._sources[index]
        is_large = source.tile is not None and math.prod(source.shape) > _LARGE
        return is_large and not self._reads_by_windows(index)

    def weights(self) -> np.ndarray:
        """Each image's in a draw, which is that of its objects together."""
        return np.array([own.weights.max(initial=0) for own in self._sources])

    def load(self, index: int) -> tuple[Tensor, Objects]:
        source = self._sources[index]
        window = self._window(source)
        rows = np.sort(source.outlines.query(as_region(window)))
        real = rows[~source.ignore[rows]]
        objects = Objects(*(torch.from_numpy(part[real]) for part in source.objects))
        image = self._pixels(index, window)
        if (shown := _shown(source, rows, window)) is not None:
            hidden = torch.from_numpy(~pixels_in(shown, window, image.shape[1:]))
            image = image.masked_fill(hidden, grey_of(image))
        if not source.tile:
            return image, objects
        side = min(self._side, max(*image.shape[1:], self._size))  # it may have been reduced
        padded = np.multiply(source.tile, image.shape[1:]) / (window.height, window.width)
        image = resize(pad(image, *padded.round().astype(int).tolist()), side, side)
        return image, objects.seen_in(*window).rescaled(source.tile, (side, side))

    def _window(self, source: _Source) -> Window:
        sides = np.array(source.shape[::-1])
        if not source.tile:
            return Window(0, 0, *sides.tolist())
        tile, (chance, which, *place) = sides.clip(max=source.tile[::-1]), torch.rand(4).tolist()
        corner = (sides - tile) * place
        if chance < _ON_AN_OBJECT and len(source.real):
            box = source.real[np.searchsorted(source.weights, which * source.weights[-1])]
            corner = (box[:2] + (box[2:] - tile - box[:2]) * place).clip(0, sides - tile)
        elif source.covering:
            near = source.covering[int(which * len(source.covering))]
            corner = (near[:2] + tile * place - tile / 2).clip(0, sides - tile)
        return Window(*corner.round().astype(int).tolist(), *tile.tolist())

    def _pixels(self, index: int, window: Window) -> Tensor:
        path, _, tile, *_ = self._sources[index]

        def read(part: Window | None) -> Tensor:
            with open_scene(path) as scene:
                reduced = scene.reduced(tile, self._size) if tile else scene
                return self.bands.for_scene(scene).read(reduced, part or scene.whole)[0]

        if self._reads_by_windows(index):
            return read(window)
        return self._cache.read(index, window, lambda: read(None))

    def _reads_by_windows(self, index: int) -> bool:
        if index not in self._by_windows:
            path, _, tile, *_ = self._sources[index]
            with open_scene(path) as scene:
                self._by_windows[index] = bool(tile) and not isinstance(scene, Picture)
        return self._by_windows[index]


def _shown(source: _Source, rows: np.ndarray, window: Window) -> Region | None:
    """Without held-out and unlabelled ground, and ignored objects, which are no background."""
    ignore, outlines = source.ignore[rows], source.outlines.geometries[rows]
    if not ignore.any():
        return source.region
    ignored = shapely.union_all(outlines[ignore])
    ignored -= shapely.union_all(outlines[~ignore & shapely.intersects(ignored, outlines)])
    frame = as_region(window)
    return (frame if source.region is None else frame & source.region) - ignored
