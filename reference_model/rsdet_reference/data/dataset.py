"""A labelled dataset, whatever format it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rsdet_reference.data.sample import Sample, Split
from rsdet_reference.errors import InputError


class Problem(NamedTuple):
    """Something that the reader handled, and the files that it concerns."""

    what: str
    names: list[str]

    def __str__(self) -> str:
        names = list(dict.fromkeys(self.names))
        shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
        return f"{self.what} ({len(self.names)}): {shown}"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels index `class_names` and `class_ids`."""

    path: Path
    format: str
    class_names: list[str]
    class_ids: list[int]
    samples: list[Sample] = field(repr=False)
    problems: list[Problem] = field(repr=False)
    own_split: bool  # False where we made it
    missing: Mapping[Split, int] = field(default_factory=dict)  # images that a split should have
    made_val: bool = False  # the val split is ours
    has_areas: bool = False  # the user said which ground is labelled

    @property
    def notes(self) -> list[str]:
        """A line for each kind of problem."""
        divided = [sample for sample in self.samples if sample.held_out]
        return list(map(str, self.noting("Held out blocks of ground in scenes", divided).problems))

    def split(self, name: Split) -> list[Sample]:
        """Its images, of which some may count only within their `region`."""
        parts = (part for sample in self.samples for part in sample.parts)
        return [part for part in parts if part.split == name and not part.left_out]

    def require_split(self, name: Split) -> list[Sample]:
        if samples := self.split(name):
            return samples
        if any(sample.split == name for sample in self.samples):
            cause = "the weights have learned from them all. Score others, or ask for --split train"
            if name == "train":
                cause = "each is a copy of a val or test image, or shows its ground. See --splits"
            raise InputError(f"none of the {name} images of {self.path} can be used: {cause}")
        present = ", ".join(dict.fromkeys(part.split for s in self.samples for part in s.parts))
        remedy = ". Training with --holdout sets some aside" * (name == "val")
        raise InputError(f"{self.path} has no {name} images; its splits are: {present}{remedy}")

    def noting(self, what: str, samples: Sequence[Sample]) -> "Dataset":
        problem = Problem(what, list(map(self.name_of, samples)))
        return replace(self, problems=[*self.problems, problem]) if samples else self

    def changing(self, changed: Mapping[Sample, Sample]) -> "Dataset":
        return replace(self, samples=[changed.get(sample, sample) for sample in self.samples])

    def name_of(self, sample: Sample) -> str:
        return name_within(self.path, sample.path)


def evenly_spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    """Some from all over the list, since neighbours often show the same class or place."""
    count = min(most, len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def name_within(root: Path, file: Path) -> str:
    """A file's path from the dataset's folder, since splits often reuse bare names."""
    return str(file).removeprefix(str(root)).lstrip("/\\") if root in file.parents else file.name
