"""Labelled areas, outside which an unlabelled object says nothing about the background."""

from dataclasses import replace

import shapely

from rsdet_reference.data.dataset import Dataset
from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import read_polygons
from rsdet_reference.geo.regions import frames_of, holds


def within_areas(data: Dataset, source: str) -> Dataset:
    """Each scene's labelled ground, widened to all of the objects that are centred on it."""
    areas, kept, outside = read_polygons(source, "--areas"), [], []
    for sample in data.samples:
        if not sample.place:
            raise InputError(f"--areas needs rasters with a CRS, and {sample.path} has none")
        region = shapely.union_all(areas.areas_on(sample.place)[1])
        if region.is_empty:
            outside.append(sample)
            continue
        frames = frames_of(sample.labelled)[holds(region, sample.labelled)]
        bulges = frames[~shapely.covers(region, frames)]
        kept.append(sample.within(shapely.union_all([region, *bulges])))
    if not kept:
        assert data.samples[0].place
        raise areas.touches_no_scene(data.samples[0].place)
    return replace(data, samples=kept).noting("Left out scenes without a labelled area", outside)
