"""Which images show the same ground, so that a model that learns one knows the others."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import shapely
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from rsdet_reference.data.dataset import Sample
from rsdet_reference.data.splits.hashes import duplicates
from rsdet_reference.data.splits.tile_names import photo_name, scene_names
from rsdet_reference.text import folded

Groups = list[list[Sample]]


def versions(samples: Sequence[Sample]) -> Groups:
    """Groups of copies and augmented siblings."""
    return _joined(samples, [*duplicates(samples), *_by_name(samples, map(photo_name, samples))])


def families(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Copies, augmented siblings, tiles of one scene and rasters that overlap, by name.

    A family goes by its shortest name, which another tile or a "copy of" doesn't change.
    """
    names = dict(zip(samples, scene_names(samples), strict=True))
    derived = (name if name != folded(s.path.stem) else None for s, name in names.items())
    links = [*versions(samples), *_by_name(samples, derived), *_overlapping(samples)]
    named: dict[str, list[Sample]] = defaultdict(list)
    for family in _joined(samples, links):
        named[min((len(names[s]), names[s]) for s in family)[1]] += family
    return named


def _by_name(samples: Sequence[Sample], sources: Iterable[str | None]) -> Groups:
    """Images that were made from one source, with any image that has the source's own name."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    others: list[Sample] = []
    for sample, source in zip(samples, sources, strict=True):
        (groups[source] if source else others).append(sample)
    for sample in others if groups else ():
        groups.get(folded(sample.path.stem), []).append(sample)
    return list(groups.values())


def _overlapping(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    by_outline = defaultdict(list)  # a time series has one outline, and would give all pairs
    for sample in samples:
        if sample.place:
            by_outline[tuple(map(tuple, sample.place.outline))].append(sample)
    yield from (groups := list(by_outline.values()))
    outlines = shapely.polygons(np.reshape(list(by_outline), (-1, 4, 2)))
    for a, b in shapely.STRtree(outlines).query(outlines, "intersects").T:
        yield [groups[a][0], groups[b][0]]


def _joined(samples: Sequence[Sample], links: Iterable[Sequence[Sample]]) -> Groups:
    """Every sample in one group, with all that it is linked to, also through others."""
    index = {sample: number for number, sample in enumerate(samples)}
    pairs = [(index[link[0]], index[other]) for link in links for other in link[1:]]
    edges = np.ones(len(pairs), bool), np.array(pairs, int).reshape(-1, 2).T
    _, numbers = connected_components(coo_matrix(edges, shape=(len(index),) * 2), directed=False)
    groups = defaultdict(list)
    for sample, number in zip(samples, numbers.tolist(), strict=True):
        groups[number].append(sample)
    return list(groups.values())
