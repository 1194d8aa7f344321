"""The tiles into which a scale cuts an image."""

import math
from collections.abc import Iterator

from rsdet_reference.boxes import Objects
from rsdet_reference.data.sample import Sample
from rsdet_reference.geo.regions import windows_on
from rsdet_reference.imagery import Shape, Window
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.imagery.tiles import tile_grid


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
