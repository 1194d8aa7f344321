"""Training images before augmentation: whole, or as random tiles of large scenes."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.data.dataset import Sample
from rsdet_reference.data.loading.tiles import tile_of, tiles_on
from rsdet_reference.geo.regions import Region, pixels_in
from rsdet_reference.imagery import Bands, Shape, Window, open_scene
from rsdet_reference.imagery.nodata import Collar, collar_of
from rsdet_reference.imagery.picture import Picture
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.imagery.scene import cut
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
    objects: list[np.ndarray]
    ignored: np.ndarray

    @property
    def boxes(self) -> np.ndarray:
        return self.objects[0]

    @property
    def labels(self) -> np.ndarray:
        return self.objects[1]


class Sources:
    def __init__(
        self, samples: Sequence[Sample], bands: Bands, scale: Scale | None, memory: int
    ) -> None:
        """Decoded images are kept, up to `memory` bytes."""
        self.bands, self._side, self._room = bands, scale.tile if scale else 0, memory
        self._decoded: OrderedDict[int, Tensor] = OrderedDict()
        self._collars: dict[int, Collar | None] = {}
        self._sources = [
            _Source(
                s.path,
                s.shape,
                tile_of(s, scale),
                s.region,
                [] if s.region is None else tiles_on(s, scale, 0),
                [part.numpy() for part in vars(s.objects).values() if part is not None],
                s.boxes[s.ignore].numpy(),
            )
            for s in samples
        ]

    def __len__(self) -> int:
        return len(self._sources)

    def is_large(self, index: int) -> bool:
        source = self._sources[index]
        return source.tile is not None and source.shape[0] * source.shape[1] > _LARGE

    def favouring_rare_classes(self) -> np.ndarray:
        """Each image's chance, by the square root of the rarity of its rarest class. Cumulative."""
        classes = [np.unique(source.labels) for source in self._sources]
        images = np.bincount(np.concatenate(classes), minlength=1).clip(min=1)
        chances = np.array([images[own].min(initial=len(self)) for own in classes]) ** -0.5
        return np.cumsum(chances / chances.sum())

    def load(self, index: int) -> tuple[Tensor, Objects]:
        source = self._sources[index]
        objects = Objects(*map(torch.from_numpy, source.objects))
        window = self._window(source)
        image = _hide_ignored(self._pixels(index, window), source, window)
        if source.region is not None:  # held-out or unlabelled ground
            shown = torch.from_numpy(pixels_in(source.region, window))
            image = image.masked_fill(~shown, grey_of(image))
        if not source.tile:
            return image, objects
        square = self._side, self._side
        image = resize(pad(image, *source.tile), *square)
        return image, objects.seen_in(*window).rescaled(source.tile, square)

    def _window(self, source: _Source) -> Window:
        sides = np.array(source.shape[::-1])
        if not source.tile:
            return Window(0, 0, *sides.tolist())
        tile, (chance, which, *place) = sides.clip(max=source.tile[::-1]), torch.rand(4).tolist()
        corner = (sides - tile) * place
        if chance < _ON_AN_OBJECT and len(source.boxes):
            box = source.boxes[int(which * len(source.boxes))]
            corner = (box[:2] + (box[2:] - tile - box[:2]) * place).clip(0, sides - tile)
        elif source.covering:
            near = source.covering[int(which * len(source.covering))]
            corner = (near[:2] + tile * place - tile / 2).clip(0, sides - tile)
        return Window(*corner.round().astype(int).tolist(), *tile.tolist())

    def _pixels(self, index: int, window: Window) -> Tensor:
        if index not in self._decoded:
            with open_scene(self._sources[index].path) as scene:
                bands = self.bands.for_scene(scene)
                if self._sources[index].tile and not isinstance(scene, Picture):  # read by windows
                    if index not in self._collars:
                        self._collars[index] = collar_of(scene)
                    return bands.read(scene, window, lambda _: self._collars[index])[0]
                self._decoded[index] = bands.read(scene, scene.whole)[0]
            self._room -= self._decoded[index].nbytes
            while self._room < 0 and len(self._decoded) > 1:
                self._room += self._decoded.popitem(last=False)[1].nbytes
        self._decoded.move_to_end(index)
        return cut(self._decoded[index], window)


def _hide_ignored(image: Tensor, source: _Source, window: Window) -> Tensor:
    """Paint ignored regions grey, around any real objects, so they aren't taught as background."""
    if not len(source.ignored):
        return image
    hidden = torch.zeros(image.shape[1:], dtype=torch.bool)
    for boxes, value in ((source.ignored, True), (source.boxes, False)):
        corners = (boxes - [window.left, window.top] * 2).round().clip(min=0).astype(int)
        for x1, y1, x2, y2 in corners[(corners[:, 2:] > 0).all(axis=1)].tolist():
            hidden[y1:y2, x1:x2] = value
    return image.masked_fill(hidden, grey_of(image))
