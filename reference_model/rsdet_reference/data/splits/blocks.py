"""Splitting a dataset by blocks of ground, where it has too few scenes to set some aside."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from rsdet_reference.data.dataset import Sample, Split
from rsdet_reference.geo.layers import VectorLayer
from rsdet_reference.geo.regions import Region, centres_of, frames_of

_LEAST_BLOCKS = 10
_EVERY: dict[Split, int] = {"test": 5, "val": 10}  # one block in so many
_MARGIN = 0.1  # of a held-out object's side, so that it stays held out when its box is corrected

_Block = tuple[Region, np.ndarray]  # with the rows of its objects


def with_blocks(family: Sequence[Sample], splits: Sequence[Split]) -> dict[Sample, Sample]:
    """Each image of a family with its share of the same held-out ground, if that can be told."""
    first, labels = family[0], [label for s in family for label in s.objects.labels.tolist()]
    if len(labels) < _LEAST_BLOCKS or not all(_are_aligned(s, first) for s in family):
        return {}
    frames = np.concatenate([_moved(frames_of(s.objects), s, first) for s in family])
    points = np.concatenate(
        [_moved(shapely.points(centres_of(s.objects)), s, first) for s in family]
    )
    if not np.isfinite(centres := shapely.get_coordinates(points)).all():
        return {}
    outlines = [_moved(np.array([_frame(sample)]), sample, first) for sample in family]
    bounds = shapely.total_bounds(np.concatenate(outlines))
    # Larger datasets get more blocks, which lie further apart, and also more objects in each.
    count = _LEAST_BLOCKS * math.ceil(math.sqrt(len(labels)) / 25)
    blocks = list(_divided(bounds, centres, np.arange(len(labels)), count))
    held = {
        split: np.array([shape for block in own for shape in _around(block, frames)])
        for split, own in _chosen(blocks, np.array(labels), splits).items()
    }
    return {s: replace(s, blocks=carried(held, first, s)) for s in family}


def carried(
    held: Mapping[Split, np.ndarray], source: Sample, target: Sample
) -> dict[Split, Region]:
    """One image's held-out polygons, as regions of another image of that ground."""
    blocks = {}
    for split, shapes in held.items():
        if source is target:
            blocks[split] = shapely.union_all(shapes) & _frame(target)
        else:
            assert source.place
            assert target.place
            on_the_map = shapely.transform(shapes, source.place.in_own_crs)
            layer = VectorLayer(source.path, split, on_the_map, {}, source.place.crs)
            blocks[split] = shapely.union_all(layer.areas_on(target.place)[1])
    return {split: region for split, region in blocks.items() if region.area}


def _are_aligned(sample: Sample, other: Sample) -> bool:
    return sample is other or bool(sample.place and other.place)


def _frame(sample: Sample) -> Region:
    return shapely.box(0, 0, *sample.shape[::-1])


def _moved(shapes: np.ndarray, source: Sample, target: Sample) -> np.ndarray:
    if source is target or not (source.place and target.place):
        return shapes
    return shapely.transform(shapes, partial(source.place.onto, target.place))


def _divided(
    bounds: np.ndarray, centres: np.ndarray, rows: np.ndarray, count: int
) -> Iterator[_Block]:
    """Rectangles that fill the bounds and have equally many objects, neighbours in turn."""
    if count == 1:
        yield shapely.box(*bounds), rows
        return
    axis = np.ptp(centres[rows], axis=0).argmax()
    rows = rows[np.lexsort((centres[rows, 1 - axis], centres[rows, axis]))]
    at = len(rows) * (half := count // 2) // count
    before, after = bounds.copy(), bounds.copy()
    before[axis + 2] = after[axis] = centres[rows[at - 1 : at + 1], axis].mean()
    yield from _divided(before, centres, rows[:at], half)
    yield from _divided(after, centres, rows[at:], count - half)


def _chosen(
    blocks: Sequence[_Block], labels: np.ndarray, splits: Sequence[Split]
) -> dict[Split, list[_Block]]:
    """Evenly spread, but never the last block of a class."""
    classes = [set(labels[rows].tolist()) for _, rows in blocks]
    uses, free = Counter(label for own in classes for label in own), set(range(len(blocks)))
    chosen: dict[Split, list[_Block]] = {}
    for split in splits:
        every, own = _EVERY[split], chosen.setdefault(split, [])
        for _, index in sorted(((index - every // 2) % every, index) for index in free):
            if len(own) < len(blocks) // every and all(uses[c] > 1 for c in classes[index]):
                own.append(blocks[index])
                uses.subtract(classes[index])
                free.remove(index)
    return chosen


def _around(block: _Block, frames: np.ndarray) -> list[Region]:
    """A block, and the bulges by which it holds all of each of its objects."""
    rectangle, own = block[0], frames[block[1]]
    margins = 1 + _MARGIN * np.sqrt(shapely.area(own))
    wider = shapely.box(*(shapely.bounds(own) + margins[:, None] * [-1, -1, 1, 1]).T)
    return [rectangle, *wider[~shapely.covers(rectangle, wider)]]
