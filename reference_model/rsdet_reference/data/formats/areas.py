"""Labelled areas, outside which an unlabelled object says nothing about the background."""

from dataclasses import replace

import numpy as np
import shapely
from scipy.spatial import KDTree

from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.sample import Sample
from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import read_polygons
from rsdet_reference.geo.regions import centres_of, holds
from rsdet_reference.imagery.footprint import footprint_of

PARTIAL = "Objects lie on a small part of scenes; say with --areas which ground is labelled"
_LEAST_OBJECTS, _NEIGHBOURS, _SMALL_PART = 10, 4, 0.25


def within_areas(data: Dataset, source: str) -> Dataset:
    """Each scene's labelled ground, widened to all of the objects that are centred on it."""
    areas, kept, outside = read_polygons(source, "--areas"), [], []
    for sample in data.samples:
        if not sample.place:
            raise InputError(f"--areas needs rasters with a CRS, and {sample.path} has none")
        region = areas.region_on(sample.place)
        if region.is_empty:
            outside.append(sample)
            continue
        frames = sample.outlines[holds(region, sample.labelled)]
        bulges = frames[~shapely.covers(region, frames)]
        kept.append(sample.within(shapely.union_all([region, *bulges])))
    if not kept:
        assert data.samples[0].place
        raise areas.touches_no_scene(data.samples[0].place)
    return replace(data, samples=kept).noting("Left out scenes without a labelled area", outside)


def noting_partial_labels(data: Dataset) -> Dataset:
    """A layer doesn't say where its maker stopped looking, and a scene may go far beyond that."""
    areas = {s: footprint_of(s.path).area for s in data.samples if len(s.labels) >= _LEAST_OBJECTS}
    spreads = {sample: _spread(sample, area) for sample, area in areas.items()}
    if sum(spreads.values()) >= _SMALL_PART * sum(areas.values()):
        return data
    return data.noting(PARTIAL, [s for s in spreads if spreads[s] < _SMALL_PART * areas[s]])


def refuse_partial_labels(data: Dataset) -> None:
    for problem in (problem for problem in data.problems if problem.what == PARTIAL):
        raise InputError(
            f"the objects of {problem.names[0]} lie on a small part of it, and training would take "
            "the rest for background. Give --areas a layer of the polygons in which every object "
            "is labelled, or pass --areas all if the rest really has none"
        )


def _spread(sample: Sample, area: float) -> float:
    """The ground that the objects take up at their own density, by each one's nearest few."""
    centres = centres_of(sample.labelled)
    reach = KDTree(centres).query(centres, [_NEIGHBOURS + 1])[0]
    # No single stray object may stand for all the rest of the scene.
    return (np.pi * reach**2 / _NEIGHBOURS).clip(max=_NEIGHBOURS * area / len(centres)).sum()
