"""A labelled dataset, whatever format it came from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import shapely
import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.errors import InputError
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.regions import Region, frames_of, holds

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. `boxes` are (N, 4), xyxy, in pixels; `ignore` marks those that don't count.

    Where any of its labels is rotated or a polygon, `corners` holds the (N, 4, 2) smallest
    rectangles. `boxes` stay as tight as the labels give them.

    Where only some of the image counts, `region` is that part, as polygons in its pixels.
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
    region: Region | None = field(default=None, repr=False)
    blocks: Mapping[Split, Region] = field(default_factory=dict, repr=False)  # held-out ground

    @property
    def parts(self) -> Sequence["Sample"]:
        """Itself, or where blocks of its ground are held out, a sample for each split."""
        return self._by_block if self.blocks else (self,)

    @cached_property
    def _by_block(self) -> list["Sample"]:
        free, parts = shapely.box(0, 0, *self.shape[::-1]), []
        for split in reversed(SPLITS):
            if split == "train" or split in self.blocks:
                own = free & self.blocks.get(split, free)
                part = self.within(own.buffer(0), whole=split != "train")
                parts.append(replace(part, split=split, blocks={}))
                free -= own
        return [part for part in parts if shapely.area(part.region)]

    def within(self, region: Region, whole: bool = False) -> "Sample":
        """With the objects that are centred in a region, or else lie `whole` in it.

        Others that reach into it may be found or missed.
        """
        shapely.prepare(region)
        frames = frames_of(self.labelled)
        inside = shapely.covers(region, frames) if whole else holds(region, self.labelled)
        rows = np.flatnonzero(shapely.intersects(region, frames))
        cut = ~inside[rows] & ~self.ignore[rows].numpy()
        return replace(
            self,
            boxes=self.boxes[rows],
            labels=self.labels[rows],
            corners=None if self.corners is None else self.corners[rows],
            ignore=self.ignore[rows] | torch.from_numpy(cut),
            any_class=np.flatnonzero(np.isin(rows, self.any_class)).tolist(),
            difficult=np.flatnonzero(np.isin(rows, self.difficult) | cut).tolist(),
            region=region if self.region is None else (region & self.region).buffer(0),
        )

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
        divided = [sample for sample in self.samples if sample.blocks]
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
                cause = "each is a copy of a val or test image. Name another split with --splits"
            raise InputError(f"none of the {name} images of {self.path} can be used: {cause}")
        present = ", ".join(dict.fromkeys(part.split for s in self.samples for part in s.parts))
        remedy = ". Training with --holdout sets some aside" * (name == "val")
        raise InputError(f"{self.path} has no {name} images; its splits are: {present}{remedy}")

    def noting(self, what: str, samples: Sequence[Sample]) -> "Dataset":
        problem = Problem(what, list(map(self.name_of, samples)))
        return replace(self, problems=[*self.problems, problem]) if samples else self

    def with_splits(
        self, splits: Mapping[Sample, Split], left_out: Collection[Sample] = ()
    ) -> "Dataset":
        changed = {s: replace(s, split=new) for s, new in splits.items() if new != s.split}
        return self.changing(changed | {s: replace(s, left_out=True) for s in left_out})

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
