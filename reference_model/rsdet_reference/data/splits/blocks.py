"""Splitting a site, which is a scene or several that touch, by blocks of its ground."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import shapely

from rsdet_reference.data.sample import Sample, Split
from rsdet_reference.geo.ground import Ground
from rsdet_reference.geo.regions import Region

ONE_IN: dict[Split, int] = {"test": 5, "val": 10}  # of the blocks or images, for each split
_LEAST_BLOCKS = 10
_MARGIN = 0.1  # of a held-out object's side, so that it stays held out when its box is corrected

_Block = tuple[Region, np.ndarray]  # with the rows of its objects


def with_blocks(site: Sequence[Sample], splits: Sequence[Split]) -> dict[Sample, Sample]:
    """Each image with its share of the same held-out ground, or none if that can't be told."""
    # Among several, the blocks have no known place on an image without a CRS.
    scenes = [sample for sample in site if sample.place or len(site) == 1]
    labels = [label for sample in scenes for label in sample.objects.labels.tolist()]
    if len(labels) < _LEAST_BLOCKS:
        return {}
    first = scenes[0]
    shapes = [_moved(np.append(s.outlines[~s.ignore.numpy()], s.frame), s, first) for s in scenes]
    outlines, frames = np.concatenate([own[:-1] for own in shapes]), [own[-1] for own in shapes]
    if not np.isfinite(shapely.get_coordinates(frames)).all():
        return {}
    corners = shapely.bounds(outlines)
    # Larger datasets get more blocks, which lie further apart, and also more objects in each.
    count = _LEAST_BLOCKS * math.ceil(math.sqrt(len(labels)) / 25)
    centres, usual = (corners[:, :2] + corners[:, 2:]) / 2, shapely.union_all(frames).area / count
    blocks = list(_divided(shapely.total_bounds(frames), centres, np.arange(len(labels)), count))
    held = {
        split: [shape for block in own for shape in _around(block, outlines, usual)]
        for split, own in _chosen(blocks, np.array(labels), splits).items()
    }
    changed = {sample: replace(sample, left_out=True) for sample in site}
    if len(scenes) == 1:
        regions = {split: shapely.union_all(own) & first.frame for split, own in held.items()}
        return changed | {first: first.holding_out(regions)}
    assert first.place
    crs, to_map = first.place.crs.to_wkt(), first.place.in_own_crs
    ground = {
        k: Ground((crs, shapely.transform(s, to_map)) for s in own) for k, own in held.items()
    }
    for scene in scenes:
        assert scene.place
        changed[scene] = scene.holding_out({k: own.on(scene.place) for k, own in ground.items()})
    return changed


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
        every, own = ONE_IN[split], chosen.setdefault(split, [])
        for _, index in sorted(((index - every // 2) % every, index) for index in free):
            if len(own) < len(blocks) // every and all(uses[c] > 1 for c in classes[index]):
                own.append(blocks[index])
                uses.subtract(classes[index])
                free.remove(index)
    return chosen


def _around(block: _Block, outlines: np.ndarray, usual: float) -> list[Region]:
    """A block, and the bulges by which it holds all of each object that a usual block could."""
    rectangle, own = block[0], outlines[block[1]]
    own = own[shapely.area(shapely.envelope(own)) < usual]
    wider = shapely.buffer(own, 1 + _MARGIN * np.sqrt(shapely.area(own)), join_style="mitre")
    return [rectangle, *wider[~shapely.covers(rectangle, wider)]]
