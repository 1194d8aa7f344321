"""Deciding whether a dataset's images are resized whole, or cut into tiles."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from rsdet_reference.boxes import Objects, box_sizes, objects_in
from rsdet_reference.data.dataset import Dataset, Sample
from rsdet_reference.imagery.tiles import Tiling, default_overlap, tile_grid

_LARGE_SIDE = 1000  # NWPU's and DIOR's images, which were cut to size already, are mostly below
_LEAST_OBJECT = 12  # pixels in the input; one and a half cells of the finest usual map


def choose_tile(data: Dataset, size: int) -> int:
    """`size`, where whole images would lose their objects in an input of that side, or else 0."""
    samples = data.split("train")
    sides = torch.cat([box_sizes(s.objects.boxes).prod(dim=1).sqrt() for s in samples])
    scenes = torch.cat([torch.full((len(s.objects.labels),), max(s.shape)) for s in samples])
    large = scenes.median() > max(_LARGE_SIDE, 2 * size)
    shrunk = (sides * size / scenes).median() < _LEAST_OBJECT
    return size if data.format == "dota" or (large and shrunk) else 0


def tiling_of_whole_images(
    samples: Sequence[Sample], size: int, input_shape: Callable[[int, int, int], tuple[int, int]]
) -> Tiling:
    """Tiles that are shrunk as much as the middle image, for scenes well beyond nearly all."""
    shrinking = [math.prod(s.shape) / math.prod(input_shape(*s.shape, size)) for s in samples]
    tile = round(size * math.sqrt(np.median(shrinking)))
    longest = np.percentile([max(sample.shape) for sample in samples], 95)
    return Tiling(tile, round(max(2 * tile, 1.5 * longest)))


def objects_by_tile(sample: Sample, tile: int) -> Iterator[Objects]:
    objects = sample.objects
    for row in tile_grid(*sample.shape, tile, default_overlap(tile)):
        in_row = objects_in(objects, 0, row[0].top, sample.shape[1], tile)
        yield from (objects_in(in_row, window.left, 0, tile, tile) for window in row)


def tiles_in_an_epoch(sample: Sample, tile: int) -> int:
    """Enough to cover the scene, but few for one that is nearly empty."""
    area = math.ceil(sample.shape[0] / tile) * math.ceil(sample.shape[1] / tile)
    return min(area, 1 + 2 * len(sample.objects.labels))
