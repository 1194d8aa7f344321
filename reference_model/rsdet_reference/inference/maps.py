"""The results of all scenes together: one layer of objects, and their counts by zone."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rsdet_reference.console import say
from rsdet_reference.data.dataset import Problem
from rsdet_reference.geo.layers import VectorLayer
from rsdet_reference.geo.map_boxes import Mapped, on_one_map, write_boxes
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.zones import in_zones, near_zones, write_counts
from rsdet_reference.imagery.footprint import footprint_of
from rsdet_reference.inference.mosaic import each_once
from rsdet_reference.inference.records import Record
from rsdet_reference.inference.sources import Source

_OBJECTS, _COUNTS, _COUNTS_LAYER = MAPS = "predictions.gpkg", "counts.csv", "counts.gpkg"


def map_files(zones: VectorLayer | None) -> Sequence[str]:
    return MAPS if zones else [_OBJECTS]


def write_maps(
    out: Path,
    images: Mapping[Source, Record],
    class_names: Sequence[str],
    oriented: bool,
    zones: VectorLayer | None,
    mosaic: bool,
) -> Record | None:
    """Counts the objects and repeats, and names the files. None if no image has a place."""
    if not (placed := on_one_map({source: source.place for source in images})):
        return None
    if find_spec("pyogrio") is None:
        say(f"{_OBJECTS} needs pyogrio, from the 'geo' extra: run pip install pyogrio")
        return None
    if apart := [source.image.name for source in images if source.place and source not in placed]:
        what = f"Left scenes out of {_OBJECTS} whose CRS has no way to the others'"
        say(str(Problem(what, apart)))
    shared = bool(zones) or (mosaic and len(placed) > 1)  # or nothing asks where the data ends
    scenes = [_mapped(images[source], place, zones, shared) for source, place in placed.items()]
    scenes = each_once(scenes, oriented) if mosaic else scenes
    scenes = [in_zones(zones, scene) for scene in scenes] if zones else scenes
    counts = [len(scene.scores) for scene in scenes]
    columns = {
        "class": np.concatenate([scene.classes for scene in scenes]),
        "score": np.concatenate([scene.scores for scene in scenes]),
        "scene": np.repeat(np.array([scene.name for scene in scenes], object), counts),
    }
    write_boxes(out / _OBJECTS, [(s.place, s.corners) for s in scenes], columns, oriented)
    if zones:
        write_counts(out / _COUNTS, out / _COUNTS_LAYER, zones, scenes, class_names)
    repeats = sum(len(images[source]["detections"]) for source in placed) - sum(counts)
    return {"objects": sum(counts), "repeats": repeats, "files": list(map_files(zones))}


def _mapped(image: Record, place: Place, zones: VectorLayer | None, by_data: bool) -> Mapped:
    found = image["detections"]
    scores, classes = found.columns["score"], found.columns["class"]
    near = near_zones(zones, place) if zones else None
    footprint = footprint_of(Path(image["image"]), near) if by_data else place.frame
    tile = image["tile"] or max(place.width, place.height)
    return Mapped(image["image"], place, footprint, tile, found.outlines(), scores, classes)
