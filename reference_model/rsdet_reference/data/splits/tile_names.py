"""Which images without a place were cut or augmented from one picture, by their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from rsdet_reference.data.dataset import evenly_spread
from rsdet_reference.data.sample import Sample
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import open_scene
from rsdet_reference.text import folded

_ROBOFLOW = re.compile(r"(.+?)(?:[_.-](?:jpe?g|png|tiff?|bmp|webp))?\.rf\.\w+.*")
_CHANGE = (
    "(?:aug|[hv]?flip|mirror|rot|blur|bright|contrast|nois)(?:mented|ped|ated?|red|ed|ness|e|y)?"
)
_AUGMENTED = re.compile(rf"^aug\d*[_-]|(?:[_-]{_CHANGE}(?:[_-]?\d+|[_-][hvlrud]{{1,2}})?)+$")
_TILE = "tile|patch|crop|chip|slice"
_LAST_NUMBER = re.compile(
    rf"(?:^|[ _,(-]+|(?<=\d)(?=[xyc]))(?:({_TILE})|[xyrc]|row|col)?[_-]?(\d{{1,5}}(?:\.\d+)?)\)?$"
)
_ROW_AND_COLUMN = re.compile(
    r"(?<![a-z])(?:[xyrc]|row|col)[_-]?\d+[ _,-]*(?:[xyrc]|row|col)[_-]?\d+$"
)
_TWO_NUMBERS = re.compile(r"(?<!\d)(\d+)(\D{1,8})(\d+)(\D*)$")
_LEAST_STRIDE = 16  # pixels between tiles
_PAIRS, _ALIKE = 5, 0.7  # of neighbours to look at, and the correlation of lines that go on

_Reading = tuple[str, tuple[float, ...]]  # a scene, and the numbers that follow its name


def photo_name(sample: Sample) -> str | None:
    """The photo from which Roboflow made an image, with or without augmenting it."""
    return match[1] if (match := _ROBOFLOW.fullmatch(folded(sample.path.stem))) else None


def scene_names(samples: Sequence[Sample]) -> list[str]:
    """Each image's scene, as `harbour_2` for `harbour_2_0_512`, or else its own name.

    A name is cut as short as still makes a plausible scene.
    """
    stems = [_AUGMENTED.sub("", photo_name(s) or folded(s.path.stem)) for s in samples]
    readings = [list(_readings(stem, s)) for stem, s in zip(stems, samples, strict=True)]
    members = defaultdict(list)
    for sample, own in zip(samples, readings, strict=True):
        for scene, numbers in own:
            members[scene].append((sample, numbers))
    everywhere = _images_by_class(samples if members else ())

    def is_a_scene(own: list[tuple[Sample, tuple[float, ...]]]) -> bool:
        # Otherwise the name is that of the whole dataset, or of a class, and the number a count.
        classes = _images_by_class([sample for sample, _ in own])
        whole_classes = bool(classes) and all(everywhere[c] == n for c, n in classes.items())
        is_small = 2 * len(own) < len(samples) and not whole_classes
        return is_small or _is_a_grid({numbers: sample for sample, numbers in own})

    scenes = {scene for scene, own in members.items() if is_a_scene(own)}
    names = {
        sample: next((scene for scene, _ in reversed(own) if scene in scenes), stem)
        for sample, stem, own in zip(samples, stems, readings, strict=True)
    }
    for tiles in _by_last_two_numbers(samples):
        if len(own_names := {names[s] for s in tiles.values()}) > 1 and _pixels_go_on(tiles):
            folder = folded(tiles[min(tiles)].path.parent.name)
            names |= dict.fromkeys(tiles.values(), f"{folder}/{min(own_names)}")
    return [names[sample] for sample in samples]


def _readings(stem: str, sample: Sample) -> Iterator[_Reading]:
    """With ever more numbers cut off. One alone, as in ship_12, is just a count."""
    numbers: tuple[float, ...] = ()
    while match := _LAST_NUMBER.search(stem):
        stem, numbers = stem[: match.start()], (float(match[2]), *numbers)
        if len(numbers) > 1 or (stem and (match[1] or stem[-1].isdigit())):
            yield stem or f"{folded(sample.path.parent.name)}/", numbers


def _is_a_grid(tiles: Mapping[tuple[float, ...], Sample]) -> bool:
    """Whether the numbers are offsets in pixels, or are marked as a row and a column."""
    if len(counts := {len(numbers) for numbers in tiles}) > 1 or min(counts) < 2:
        return False
    axes = [np.unique(column) for column in zip(*tiles, strict=True)]
    if all(2 * len(axis) <= len(tiles) and (np.diff(axis) >= _LEAST_STRIDE).all() for axis in axes):
        return True
    stems = (folded(sample.path.stem) for sample in tiles.values())
    return min(counts) == 2 and all(map(_ROW_AND_COLUMN.search, stems))


def _by_last_two_numbers(samples: Sequence[Sample]) -> Iterable[dict[tuple[int, int], Sample]]:
    """Images whose paths differ in nothing else."""
    groups: dict[object, dict[tuple[int, int], Sample]] = defaultdict(dict)
    for sample in samples:
        if match := _TWO_NUMBERS.search(path := str(sample.path.with_suffix(""))):
            groups[path[: match.start()], match[2], match[4]][int(match[1]), int(match[3])] = sample
    return groups.values()


def _pixels_go_on(tiles: Mapping[tuple[int, int], Sample]) -> bool:
    """Two numbers, as in ortho_3_4, may be a row and a column, or count sites and their photos."""
    following = dict(pairwise(sorted({row for row, _ in tiles})))
    below = {
        s: tiles[at] for (r, c), s in tiles.items() if (at := (following.get(r, -1), c)) in tiles
    }
    tried = evenly_spread(list(below), _PAIRS)
    return 2 * sum(_goes_on(sample, below[sample]) for sample in tried) > len(tried)


def _goes_on(first: Sample, second: Sample) -> bool:
    """Whether a line on the edge of one image is in the other, or next to it."""
    try:
        with open_scene(first.path) as one, open_scene(second.path) as other:
            a, b = (own.read(own.whole).mean(axis=0, dtype="f4") for own in (one, other))
    except InputError:
        return False
    for edges, lines in ((a[[0, -1]], b), (a.T[[0, -1]], b.T)):
        edges, lines = (own - own.mean(axis=1, keepdims=True) for own in (edges, lines))
        if edges.shape[1] == lines.shape[1]:
            norms = np.outer(*(np.linalg.norm(own, axis=1) for own in (edges, lines)))
            if (edges @ lines.T > _ALIKE * norms).any():
                return True
    return False


def _images_by_class(samples: Sequence[Sample]) -> Counter[int]:
    return Counter(label for sample in samples for label in {*sample.labels.tolist()})
