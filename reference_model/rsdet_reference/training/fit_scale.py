"""Choosing the scale at which objects reach the model, which the weights then store."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.config.groups import MOST_SIZE, MOST_TILE
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import Shape
from rsdet_reference.imagery.scale import Scale

# In pixels of the input. An object's size is the root of its area, and a class's its median.
_MEDIAN_OBJECT = 32, 44
_LEAST_CLASS = 8  # one cell of the finest map
_LONGEST_OBJECT = 512  # for all but one in a hundred
_USUAL_INPUT, _LARGEST_INPUT = 1024, 1536

_LARGE_SIDE = 1000  # NWPU's and DIOR's images, which were cut to size already, are mostly below
_OUTLIER = 2  # times the 95th percentile of the sides, or that much below the 5th
_SLACK = 1.1


class Zoom(NamedTuple):
    scale: Scale
    size: int  # the side of the input
    median: float  # object, before the zoom
    longest: float  # object in the input, but for one in a hundred


def fit_zoom(data: Dataset, most_zoom: float, size: int | None, tile: int | None) -> Zoom:
    """One factor for all images, for training on crops. `size` and `tile` are the user's."""
    samples = data.split("train")
    scale = Scale(1, pixel_size=_usual_pixel_size(samples))
    shapes = [scale.resampled(sample.shape, sample.place) for sample in samples]
    objects = _resized(samples, shapes)
    median, by_class = objects.areas().sqrt().median().item(), _class_sizes(objects)
    lengths = objects.sizes().amax(dim=1)
    longest = float(np.percentile(lengths.numpy(), 99))
    zoom = min(float(np.clip(median, *_MEDIAN_OBJECT)) / median, _LONGEST_OBJECT / longest)
    zoom = min(max(zoom, _LEAST_CLASS / min(by_class.values())), most_zoom)
    if longest * zoom > _LARGEST_INPUT and not (size and tile):
        # Enlarging a class is a kindness, but shrinking it would lose it.
        zoom = max(_LARGEST_INPUT / longest, min(zoom, 1, _LEAST_CLASS / min(by_class.values())))
        if longest * zoom > _LARGEST_INPUT * 1.001:
            raise _cannot_share(data, by_class, objects.labels[lengths >= longest])

    side = float(np.percentile(np.max(shapes, axis=1), 95, method="higher"))
    if side * zoom > _USUAL_INPUT:  # so most images are scanned in tiles
        side = (size or max(_USUAL_INPUT, min(side, 1.15 * longest) * zoom)) / zoom
    scale = replace(scale, tile=tile or math.floor(np.clip(side + 1e-6, 32, MOST_TILE)))
    size = size or math.ceil(np.clip(scale.tile * zoom - 1e-6, 64, MOST_SIZE))
    return Zoom(scale, size, median, longest * size / scale.tile)


def fit_scale(
    data: Dataset, size: int, tile: int | None, input_shape: Callable[[int, int, int], Shape]
) -> Scale:
    """`tile` is the user's choice: a side, 0 for whole images, or None to leave it to us."""
    samples = data.split("train")
    scale = Scale(tile or size, pixel_size=_usual_pixel_size(samples))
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


def _usual_pixel_size(samples: Sequence[Sample]) -> Sequence[float] | None:
    """The median, made square, since objects in a raster in degrees are stretched."""
    places = (sample.place for sample in samples if sample.place)
    known = [(own.pixel_size, own.aspect) for own in places if own.pixel_size]
    if not known:
        return None
    sides, aspect = sorted(known, key=lambda own: math.prod(own[0]))[(len(known) - 1) // 2]
    return sides if aspect == 1 else (math.sqrt(math.prod(sides)),) * 2


def _resized(samples: Sequence[Sample], shapes: Sequence[Sequence[float]]) -> Objects:
    pairs = zip(samples, shapes, strict=True)
    return Objects.join(sample.objects.rescaled(sample.shape, shape) for sample, shape in pairs)


def _class_sizes(objects: Objects) -> dict[int, float]:
    sizes = objects.areas().sqrt()
    return {c: sizes[objects.labels == c].median().item() for c in objects.labels.unique().tolist()}


def _too_small(samples: Sequence[Sample], shapes: Sequence[Shape], scale: Scale) -> bool:
    """Whether whole images would lose a class in an input of the tile's side."""
    side = np.median(np.max(shapes, axis=1).repeat([len(s.objects.labels) for s in samples]))
    inputs = [np.multiply(shape, scale.tile / max(shape)).tolist() for shape in shapes]
    # Tiles cost little more where a scene is large anyway, so they begin earlier there.
    least = _LEAST_CLASS * (1.5 if side > max(_LARGE_SIDE, 2 * scale.tile) else 1)
    return side > scale.tile and min(_class_sizes(_resized(samples, inputs)).values()) < least


def _cannot_share(data: Dataset, sizes: dict[int, float], long: Tensor) -> InputError:
    small = data.class_names[min(sizes, key=sizes.__getitem__)]
    large = ", ".join(data.class_names[label] for label in torch.unique(long).tolist())
    return InputError(
        f"no one scale suits both {small}, of {min(sizes.values()):.0f} px, and {large}: the first "
        f"would fall under {_LEAST_CLASS} px, or the second not fit an input of {_LARGEST_INPUT}. "
        "Train a model for each on its own labels, or choose a scale with --tile and --size"
    )
