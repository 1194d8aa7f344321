"""A labelled dataset, whatever format it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.errors import InputError

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. `boxes` are (N, 4), xyxy, in pixels; `ignore` marks those that don't count."""

    path: Path
    boxes: Tensor
    labels: Tensor
    ignore: Tensor
    split: Split
    shape: tuple[int, int] = (0, 0)  # height and width; zeros if the image can't be read
    any_class: Sequence[int] = ()  # the rows that are ignored for all classes; their label is 0
    id: int | str | None = None  # the dataset's own, where it has one

    @property
    def objects(self) -> Objects:
        """The objects that a detector has to find."""
        return Objects(self.boxes[~self.ignore], self.labels[~self.ignore])

    def ignored(self, num_classes: int) -> Objects:
        """Where detections don't count, with a region for any class once for each."""
        regions, own = list(self.any_class), self.ignore.clone()
        own[regions] = False
        boxes = self.boxes[regions].repeat(num_classes, 1)
        labels = torch.arange(num_classes).repeat_interleave(len(regions))
        return Objects(torch.cat([self.boxes[own], boxes]), torch.cat([self.labels[own], labels]))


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

    @property
    def notes(self) -> list[str]:
        """A line for each kind of problem."""
        return [str(problem) for problem in self.problems]

    def split(self, name: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def require_split(self, name: Split) -> list[Sample]:
        if samples := self.split(name):
            return samples
        present = ", ".join(dict.fromkeys(sample.split for sample in self.samples))
        remedy = ". Training with --holdout sets some aside" * (name == "val")
        raise InputError(f"{self.path} has no {name} images; its splits are: {present}{remedy}")

    def name_of(self, sample: Sample) -> str:
        return name_within(self.path, sample.path)


def evenly_spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    """Some from all over the list, since neighbours often show the same class or place."""
    count = min(most, len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def name_within(root: Path, file: Path) -> str:
    """A file's path from the dataset's folder, since splits often reuse bare names."""
    return str(file).removeprefix(str(root)).lstrip("/\\") if root in file.parents else file.name
