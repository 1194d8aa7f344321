"""A labelled dataset, whatever format it came from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.errors import InputError
from rsdet_reference.imagery.place import Place

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. `boxes` are (N, 4), xyxy, in pixels; `ignore` marks those that don't count.

    Where any of its labels is rotated or a polygon, `corners` holds the (N, 4, 2) smallest
    rectangles. `boxes` stay as tight as the labels give them.
    """

    path: Path
    boxes: Tensor
    labels: Tensor
    ignore: Tensor
    split: Split
    shape: tuple[int, int] = (0, 0)  # height and width; zeros if the image can't be read
    any_class: Sequence[int] = ()  # the rows that are ignored for all classes; their label is 0
    id: int | str | None = None  # the dataset's own, where it has one
    difficult: Sequence[int] = ()  # the ignored rows that are single objects, and not crowds
    left_out: bool = False  # of its split, which it would make dishonest
    place: Place | None = field(default=None, repr=False)
    glimpse: int = field(default=0, repr=False)  # equal for copies
    corners: Tensor | None = field(default=None, repr=False)
    oriented: bool = False  # its objects come with corners

    def as_oriented(self) -> "Sample":
        """The same image for an oriented model: all objects have corners, and boxes are hulls."""
        if self.oriented:
            return self
        own = Objects(self.boxes, self.labels, self.corners).outlines()
        return replace(self, boxes=Objects.of(own, self.labels).boxes, corners=own, oriented=True)

    @property
    def labelled(self) -> Objects:
        """Every row, also the ignored ones."""
        return Objects(self.boxes, self.labels, self.corners if self.oriented else None)

    @property
    def objects(self) -> Objects:
        """The objects that a detector has to find."""
        return self.labelled.select(~self.ignore)

    @property
    def difficult_objects(self) -> Objects:
        """The objects that a detector may find or miss."""
        return self.labelled.select(list(self.difficult))

    def crowds(self, num_classes: int) -> Objects:
        """Where detections don't count, with a region for any class once for each."""
        regions, own = list(self.any_class), self.ignore.clone()
        own[[*regions, *self.difficult]] = False
        labels = torch.arange(num_classes).repeat_interleave(len(regions))
        repeated = replace(self.labelled.select(regions * num_classes), labels=labels)
        return Objects.join([self.labelled.select(own), repeated])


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
    held_out: bool = False  # the val split is ours

    @property
    def notes(self) -> list[str]:
        """A line for each kind of problem."""
        return [str(problem) for problem in self.problems]

    def split(self, name: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name and not sample.left_out]

    def require_split(self, name: Split) -> list[Sample]:
        if samples := self.split(name):
            return samples
        if any(sample.split == name for sample in self.samples):
            cause = "the weights have learned from them all. Score others, or ask for --split train"
            if name == "train":
                cause = "each is a copy of a val or test image. Name another split with --splits"
            raise InputError(f"none of the {name} images of {self.path} can be used: {cause}")
        present = ", ".join(dict.fromkeys(sample.split for sample in self.samples))
        remedy = ". Training with --holdout sets some aside" * (name == "val")
        raise InputError(f"{self.path} has no {name} images; its splits are: {present}{remedy}")

    def noting(self, what: str, samples: Sequence[Sample]) -> "Dataset":
        problem = Problem(what, list(map(self.name_of, samples)))
        return replace(self, problems=[*self.problems, problem]) if samples else self

    def with_splits(
        self, splits: Mapping[Sample, Split], left_out: Collection[Sample] = ()
    ) -> "Dataset":
        changed = {s: replace(s, split=new) for s, new in splits.items() if new != s.split}
        changed |= {sample: replace(sample, left_out=True) for sample in left_out}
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
