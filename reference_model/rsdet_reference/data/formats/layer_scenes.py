"""Which scenes a layer labels, and what its name says about the class.

A layer labels every scene that it lies on. But of scenes that show the same features, it labels
only those whose path is most like its own, as may/cars.gpkg does may/ortho.tif.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import VectorLayer, scenes_under
from rsdet_reference.geo.place import Place, reprojected
from rsdet_reference.text import folded

_WORD = re.compile(r"[^\W\d_]+|\d+")


class Home(NamedTuple):
    """Where a layer belongs."""

    rows: dict[Path, set[int]]  # its scenes, each with the features on it
    name: str  # its own, without what names its scene

    def mostly_on(self) -> list[Path]:
        count = len(set().union(*self.rows.values()))
        return [scene for scene, rows in self.rows.items() if 2 * len(rows) > count]


def homes_of(
    layers: Sequence[VectorLayer], places: Mapping[Path, Place]
) -> dict[VectorLayer, Home]:
    scenes, homes = list(places), {}
    by_word = defaultdict(list)
    for scene in scenes:
        for word in _words(scene.stem):
            by_word[word].append(scene)
    for layer, pairs in zip(layers, scenes_under(layers, list(places.values())), strict=True):
        under = defaultdict(set)
        for row, number in pairs.tolist():
            under[scenes[number]].add(row)
        if is_empty := not shapely.get_num_coordinates(layer.shapes).any():
            # Only its name can say that it is one scene's, which then has no objects.
            namesakes = filter(None, map(by_word.get, _words(layer.name)))
            under.update((scene, set()) for scene in min(namesakes, key=len, default=[]))
        likeness = {scene: _likeness(layer, scene) for scene in under}
        most = max(likeness.values(), default=None)
        best = [scene for scene in under if likeness[scene] == most]
        theirs = set().union(*(under[scene] for scene in best))
        rows = {
            scene: own
            for scene, own in sorted(under.items())
            # Among several layers, a few features beyond its own scene are no sign of another.
            if likeness[scene] == most or len(own - theirs) > len(own & theirs) * (len(layers) > 1)
        }
        name = _without(layer.name, best[0].stem) if len(rows) == 1 < len(layers) else layer.name
        homes[layer] = Home({} if is_empty and name == layer.name else rows, name)
    return homes


def refuse_names_of_places(homes: Mapping[VectorLayer, Home]) -> None:
    """Classes share their scenes, and differ in more than a number. Names of tiles don't."""
    homes = {layer: home for layer, home in homes.items() if len(layer.shapes)}
    names = {folded(home.name): layer for layer, home in homes.items()}
    pairs = {(scene, folded(home.name)) for home in homes.values() for scene in home.mostly_on()}
    one_each = len({scene for scene, _ in pairs}) == len(pairs)
    apart = one_each and all(map(Home.mostly_on, homes.values()))
    if len(names) > 1 and (apart or len({re.sub(r"[\W\d_]", "", n) for n in names}) < len(names)):
        first, second, *_ = names.values()
        raise InputError(
            f"layers such as {first} and {second} have no class column, and their names may be "
            "those of places. Pass --class-name NAME if all hold one class, or --class-field none "
            "if the names are the classes"
        )


def refuse_other_dates(
    homes: Mapping[VectorLayer, Home], classes: Mapping[VectorLayer, Sequence[str]]
) -> None:
    """Where a scene has two layers of one class, neither may lie on another view of that ground."""
    names = {layer: set(own) for layer, own in classes.items()}
    uses = Counter(pair for k, home in homes.items() for pair in product(home.rows, names[k]))
    for layer, home in homes.items():
        own = home.mostly_on()
        if len(own) > 1 and any(uses[pair] > 1 for pair in product(own, names[layer])):
            raise InputError(
                f"{layer} lies on both {own[0]} and {own[1]}, beside another layer of its class. "
                "Put each scene into a folder with its layer or, if all belong together, merge the "
                "layers"
            )


def refuse_zones(homes: Mapping[VectorLayer, Home], crs: Any) -> None:
    """Parcels, labelled areas or a copy that lie among the labels must not become a class."""
    layers = [layer for layer, home in homes.items() if any(home.rows.values())]
    corners = (shapely.total_bounds(own.shapes)[[[0, 1], [2, 1], [2, 3], [0, 3]]] for own in layers)
    extents = [
        shapely.multipoints(reprojected(own, layer.crs or crs, crs))
        for layer, own in zip(layers, corners, strict=True)
    ]
    for a, b in shapely.STRtree(extents).query(extents).T if len(layers) > 1 else ():
        inner, outer = layers[a], layers[b]
        if a == b or homes[inner].rows.keys().isdisjoint(homes[outer].rows):
            continue
        centres = shapely.get_coordinates(shapely.centroid(inner.shapes[:1000]))
        points = shapely.points(reprojected(centres, inner.crs or crs, outer.crs or crs))
        with suppress(shapely.errors.GEOSException):  # from invalid polygons
            if 4 * len(np.unique(outer.index.query(points, "intersects")[0])) > len(points):
                raise InputError(
                    f"many features of {inner} lie in those of {outer}. Name the layers of objects "
                    "with --labels, and one of labelled areas with --areas"
                )


def _likeness(layer: VectorLayer, scene: Path) -> tuple[int, int, int]:
    """First by the folders that hold both, and then by the words of the paths from there on."""
    paths = layer.file.absolute().with_suffix("") / layer.name, scene.absolute().with_suffix("")
    depth = len(set(paths[0].parent.parents) & set(paths[1].parents))
    own, theirs = (_words(*path.parts[depth:]) for path in paths)
    return depth, len(own & theirs), -len(theirs - own) * bool(own & theirs)


def _words(*names: str) -> set[str]:
    """Also pairs of them, which tell tile_1_2 from tile_2_1."""
    parts = [[word.lstrip("0") for word in _WORD.findall(folded(name))] for name in names]
    return {own for part in parts for own in (*part, *map(" ".join, pairwise(part)))}


def _without(name: str, stem: str) -> str:
    """A layer's name without a scene's whole name, or else without that scene's numbers."""
    words = _words(stem)
    words = words if words <= _words(name) else {word for word in words if not word.isalpha()}
    rest = _WORD.sub(lambda own: "" if folded(own[0]).lstrip("0") in words else own[0], name)
    if rest == name:
        return name
    return re.sub(r"^[\W_]+|[\W_]+$|(?<=[\W_])[\W_]", "", rest) or "object"
