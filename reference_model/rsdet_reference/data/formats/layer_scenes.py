"""Which scenes a layer labels, and what its name says about the class.

A layer labels every scene that it lies on, unless its path names some of them, as may/cars.gpkg
does beside may/ortho.tif, or cars_7.geojson beside tile_7.tif.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations, pairwise, permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import SceneIndex, VectorLayer
from rsdet_reference.geo.place import Place, reprojected
from rsdet_reference.text import folded

_WORD = re.compile(r"[^\W\d_]+|\d+")


class Home(NamedTuple):
    """Where a layer belongs."""

    scenes: list[Path]
    whole_on: set[Path]  # those of them under all of its features
    name: str  # its own, without the words that name those scenes


def homes_of(
    layers: Sequence[VectorLayer], places: Mapping[Path, Place]
) -> dict[VectorLayer, Home]:
    scenes, index = list(places), SceneIndex(list(places.values()))
    words, by_word = (
        {scene: _words(scene.absolute().with_suffix("")) for scene in scenes},
        defaultdict(list),
    )
    for scene, own in words.items():
        for word in own:
            by_word[word].append(scene)

    under: dict[VectorLayer, dict[Path, set[int]]] = {}
    named: dict[VectorLayer, list[Path]] = {}
    for layer in layers:
        own = _words(layer.file.absolute().with_suffix("") / layer.name)
        under[layer] = defaultdict(set)
        for row, number in layer.pairs_with(index).tolist():
            under[layer][scenes[number]].add(row)
        # Only its name can say that an empty layer is one scene's, which then has no objects.
        is_empty = not shapely.get_num_coordinates(layer.shapes).any()
        rarest = min(filter(None, map(by_word.get, own)), key=len, default=[])
        likeness = {s: len(own & words[s]) for s in (rarest if is_empty else under[layer])}
        most = max(likeness.values(), default=0)
        named[layer] = [scene for scene, shared in likeness.items() if shared == most]
        if is_empty and (len(named[layer]) > 1 or len(layers) == 1):
            named[layer] = []

    claimed = {s for layer in layers if len(named[layer]) < len(under[layer]) for s in named[layer]}
    homes = {}
    for layer, rows in under.items():
        count, best = len(set().union(*rows.values())), named[layer]
        suffice = len(set().union(*(rows[scene] for scene in best))) == count
        own_scenes = sorted({*best, *([] if suffice else rows.keys() - claimed)})
        said = _words(Path(best[0].stem)) if len(best) == 1 else set()
        if 0 < len(best) < len(rows):
            said |= words[best[0]].difference(*(words[s] for s in rows.keys() - {*best}))
        name = _without(layer.name, said) if len(layers) > 1 else layer.name
        homes[layer] = Home(own_scenes, {s for s in own_scenes if len(rows[s]) == count}, name)
    return homes


def refuse_names_of_places(homes: Mapping[VectorLayer, Home]) -> None:
    """Classes share their scenes, and differ in more than a number. Names of tiles don't."""
    homes = {layer: home for layer, home in homes.items() if len(layer.shapes)}
    names = {folded(home.name): layer for layer, home in homes.items()}
    uses = Counter(s for s, _ in {(s, folded(h.name)) for h in homes.values() for s in h.whole_on})
    apart = all(home.whole_on for home in homes.values()) and max(uses.values(), default=0) == 1
    if len(names) > 1 and (apart or len({re.sub(r"[\W\d_]", "", n) for n in names}) < len(names)):
        first, second, *_ = names.values()
        raise InputError(
            f"layers such as {first} and {second} have no class column, and their names may be "
            "those of places. Pass --class-name NAME if all hold one class, or --class-field none "
            "if the names are the classes"
        )


def refuse_mixtures(
    homes: Mapping[VectorLayer, Home], classes: Mapping[VectorLayer, Sequence[str]], found: bool
) -> None:
    """Layers that share a scene must be those of its objects, and not zones or another date's.

    `found` says that the user has not named them.
    """
    by_scene, known = defaultdict(list), {layer: {*own} for layer, own in classes.items()}
    for layer, home in homes.items():
        for scene in home.scenes:
            by_scene[scene].append(layer)
    for a, b in dict.fromkeys(pair for own in by_scene.values() for pair in combinations(own, 2)):
        if len(both := sorted(homes[a].whole_on & homes[b].whole_on)) > 1 and known[a] & known[b]:
            raise InputError(
                f"{a} and {b} each lie on both {both[0]} and {both[1]}. Put each scene into a "
                "folder with its layer or, if they all belong together, merge the layers"
            )
        for outer, inner in permutations((a, b)) if found else ():
            if _lies_in(inner, outer):
                raise InputError(
                    f"many features of {inner} lie in those of {outer}. Name the layers of objects "
                    "with --labels, and one of labelled areas with --areas"
                )


def _lies_in(inner: VectorLayer, outer: VectorLayer) -> bool:
    centres = shapely.get_coordinates(shapely.centroid(inner.shapes[:1000]))
    if outer.crs and inner.crs:
        centres = reprojected(centres, inner.crs, outer.crs)
    with suppress(shapely.errors.GEOSException):  # from invalid polygons
        inside, _ = outer.index.query(shapely.points(centres), "intersects")
        return 4 * len(np.unique(inside)) > len(centres)
    return False


def _words(path: Path) -> set[str]:
    """Also pairs of them, which tell tile_1_2 from tile_2_1."""
    parts = [[w.lstrip("0") for w in _WORD.findall(folded(p))] for p in path.parts]
    return {own for part in parts for own in (*part, *map(" ".join, pairwise(part)))}


def _without(name: str, words: set[str]) -> str:
    rest = _WORD.sub(lambda own: "" if folded(own[0]).lstrip("0") in words else own[0], name)
    return (
        name if rest == name else re.sub(r"^[\W_]+|[\W_]+$|(?<=[\W_])[\W_]", "", rest) or "object"
    )
