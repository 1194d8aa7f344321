"""Fitting the scale of a run to its images, and the tiles that follow from it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from rsdet_reference.boxes import Objects
from rsdet_reference.data.dataset import Dataset, Sample
from rsdet_reference.geo.regions import windows_on
from rsdet_reference.imagery import Shape, Window
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.imagery.tiles import tile_grid

_LARGE_SIDE = 1000  # NWPU's and DIOR's images, which were cut to size already, are mostly below
_LEAST_OBJECT = 12  # pixels in the input; one and a half cells of the finest usual map
_OUTLIER = 2  # times the 95th percentile of the sides, or that much below the 5th
_SLACK = 1.1


def fit_scale(
    data: Dataset, size: int, tile: int | None, input_shape: Callable[[int, int, int], Shape]
) -> Scale:
    """`tile` is the user's choice: a side, 0 for whole images, or None to leave it to us."""
    samples = data.split("train")
    scale = Scale(tile or size, pixel_size=usual_pixel_size(samples))
    shapes = [scale.resampled(sample.shape, sample.place) for sample in samples]
    if tile or (tile is None and (data.format == "dota" or _too_small(samples, shapes, scale))):
        return scale

    shrinking = [math.prod(shape) / math.prod(input_shape(*shape, size)) for shape in shapes]
    sides = np.sort(shapes, axis=1)
    if tile is None:
        # Scenes that state their pixel size must keep it, so only those of one size stay whole.
        middle = sides[np.argsort(shrinking)[(len(sides) - 1) // 2]]
        stated = [[bool(s.place and s.place.pixel_size)] for s in samples]
        sides = np.where(stated, middle, sides)
        low, high = np.percentile(sides, (5, 95), axis=0, method="nearest")
        sides = sides[((sides >= low / _OUTLIER) & (sides <= high * _OUTLIER)).all(axis=1)]
    return replace(
        scale,
        tile=round(size * math.sqrt(np.percentile(shrinking, 50, method="lower"))),
        least=np.floor(sides.min(axis=0) / _SLACK).tolist(),
        most=np.ceil(sides.max(axis=0) * _SLACK).tolist(),
    )


def usual_pixel_size(samples: Sequence[Sample]) -> Sequence[float] | None:
    stated = (sample.place.pixel_size for sample in samples if sample.place)
    known = sorted(filter(None, stated), key=math.prod)
    return known[(len(known) - 1) // 2] if known else None


def _too_small(samples: Sequence[Sample], shapes: Sequence[Shape], scale: Scale) -> bool:
    """Whether whole scenes would lose their objects in an input of the tile's side."""
    pairs = list(zip(samples, shapes, strict=True))
    areas = torch.cat([s.objects.rescaled(s.shape, shape).areas() for s, shape in pairs])
    scenes = torch.cat([torch.full((len(s.objects.labels),), max(shape)) for s, shape in pairs])
    shrunk = areas.sqrt() * scale.tile / scenes
    return bool(
        scenes.median() > max(_LARGE_SIDE, 2 * scale.tile) and shrunk.median() < _LEAST_OBJECT
    )


def tile_of(sample: Sample, scale: Scale | None) -> Shape | None:
    return scale.tile_for(sample.shape, sample.place, sample.path) if scale else None


def objects_by_tile(sample: Sample, tile: Shape) -> Iterator[Objects]:
    objects = sample.objects
    for row in tile_grid(*sample.shape, tile):
        in_row = objects.seen_in(0, row[0].top, sample.shape[1], tile[0])
        yield from (in_row.seen_in(window.left, 0, *tile[::-1]) for window in row)


def tiles_on(sample: Sample, scale: Scale | None, overlap: int | None = None) -> list[Window]:
    """Those that cover a sample's region. An image that stays whole has none."""
    tile = tile_of(sample, scale)
    return windows_on(sample.region, tile_grid(*sample.shape, tile, overlap)) if tile else []


def inputs_in_a_scan(sample: Sample, scale: Scale | None) -> int:
    return len(tiles_on(sample, scale)) or 1


def draws_in_an_epoch(sample: Sample, scale: Scale | None, most_objects: int | None = None) -> int:
    """Enough to cover a scene and to show all of a crowd, but few for one that is nearly empty."""
    objects = len(sample.objects.labels)
    for_crowds = math.ceil(objects / most_objects) if most_objects else 0
    return max(1, for_crowds, min(len(tiles_on(sample, scale, 0)), 1 + 2 * objects))
