"""Which images show the same ground, so that a model that learns one knows the others."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from rsdet_reference.data.sample import Sample
from rsdet_reference.data.splits.hashes import duplicates
from rsdet_reference.data.splits.tile_names import photo_name, scene_names
from rsdet_reference.geo.ground import touching
from rsdet_reference.text import folded

Groups = list[list[Sample]]


def versions(samples: Sequence[Sample]) -> Groups:
    """Groups of copies and augmented siblings."""
    return _joined(samples, [*duplicates(samples), *_by_name({s: photo_name(s) for s in samples})])


def image_groups(
    samples: Sequence[Sample], on_the_map: bool = True
) -> list[tuple[str, list[Sample]]]:
    """Copies, siblings, rasters that touch and, without a place, tiles of one picture.

    A group goes by its shortest name, which another tile or a "copy of" doesn't change.
    """
    placed, others = [s for s in samples if s.place], [s for s in samples if not s.place]
    stems = {sample: folded(sample.path.stem) for sample in samples}
    names = stems | dict(zip(others, scene_names(others), strict=True))
    derived = {s: names[s] if names[s] != stems[s] else None for s in samples}
    links = [*versions(samples), *_by_name(derived)]
    if on_the_map:
        links += [[placed[a], placed[b]] for a, b in touching([s.ground for s in placed])]
    groups = _joined(samples, links)
    return [(min((len(names[s]), names[s]) for s in group)[1], group) for group in groups]


def _by_name(sources: Mapping[Sample, str | None]) -> Groups:
    """Images that were made from one source, with any image that has the source's own name."""
    groups: dict[str, list[Sample]] = {source: [] for source in sources.values() if source}
    for sample, source in sources.items() if groups else ():
        groups.get(source or folded(sample.path.stem), []).append(sample)
    return list(groups.values())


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
