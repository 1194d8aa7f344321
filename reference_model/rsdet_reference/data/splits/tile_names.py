"""Guessing from their names which images were cut or augmented from one scene."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rsdet_reference.data.dataset import Sample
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
_LEAST_STRIDE = 16  # pixels between tiles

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
        return _is_a_grid([n for _, n in own]) or (
            2 * len(own) < len(samples) and not whole_classes
        )

    scenes = {scene for scene, own in members.items() if is_a_scene(own)}
    return [
        next((scene for scene, _ in reversed(own) if scene in scenes), stem)
        for stem, own in zip(stems, readings, strict=True)
    ]


def _readings(stem: str, sample: Sample) -> Iterator[_Reading]:
    """With ever more numbers cut off. One alone, as in ship_12, is just a count."""
    numbers: tuple[float, ...] = ()
    while match := _LAST_NUMBER.search(stem):
        stem, numbers = stem[: match.start()], (float(match[2]), *numbers)
        if len(numbers) > 1 or (stem and (match[1] or stem[-1].isdigit())):
            yield stem or f"{folded(sample.path.parent.name)}/", numbers


def _is_a_grid(rows: list[tuple[float, ...]]) -> bool:
    """Whether the numbers are offsets in pixels: far apart, and shared by rows and columns."""
    if len({len(row) for row in rows}) > 1 or len(rows[0]) < 2:
        return False
    axes = [np.unique(column) for column in zip(*rows, strict=True)]
    return all(
        2 * len(axis) <= len(rows) and (np.diff(axis) >= _LEAST_STRIDE).all() for axis in axes
    )


def _images_by_class(samples: Sequence[Sample]) -> Counter[int]:
    return Counter(label for sample in samples for label in {*sample.labels.tolist()})
