"""A labelled dataset, whatever format it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import shapely
import torch
from torch import Tensor

from rsdet_reference.boxes import ENOUGH, Objects
from rsdet_reference.errors import InputError
from rsdet_reference.geo.place import Place
from rsdet_reference.geo.regions import Region, holds, outlines_of, without
from rsdet_reference.imagery.footprint import footprint_of

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_ROUNDING = 0.05  # pixels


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
    held_out: Mapping[Split, Region] = field(default_factory=dict, repr=False)  # from training

    @property
    def frame(self) -> Region:
        return shapely.box(0, 0, *self.shape[::-1])

    @property
    def ground(self) -> tuple[Place, Region]:
        """Where it lies, and its part that counts and holds data. It must have a place."""
        assert self.place
        data = footprint_of(self.path)
        return self.place, data if self.region is None else (data & self.region).buffer(0)

    @property
    def parts(self) -> Sequence["Sample"]:
        """Itself, or where some of its ground is held out, a sample for each split."""
        return self._by_split if self.held_out else (self,)

    @cached_property
    def _by_split(self) -> list["Sample"]:
        free, parts = self.frame, []
        for split in reversed(SPLITS):
            if split == "train" or split in self.held_out:
                own = (free & self.held_out.get(split, free)).buffer(0)
                parts.append(replace(self.within(own, split != "train"), split=split, held_out={}))
                free = without(free, own)
        return [part for part in parts if shapely.area(part.region)]

    def holding_out(self, regions: Mapping[Split, Region]) -> "Sample":
        """With these parts as val or test, and the rest for training."""
        regions = {split: region for split, region in regions.items() if region.area}
        for split, region in regions.items():
            if len(regions) == 1 and without(self.frame, region).is_empty:
                return replace(self, split=split, held_out={})
        return replace(self, split="train", held_out=regions)

    def off(self, ground: Region) -> "Sample":
        """Without its part on some ground, and left out if it has no other."""
        if (rest := without(frame := self.frame, ground)) is frame:
            return self
        part = self.within(rest, self.split != "train")
        shows_data = not self.place or without(self.ground[1], ground).area
        return part if rest.area and shows_data else replace(self, left_out=True)

    def within(self, region: Region, whole: bool = True) -> "Sample":
        """With the objects that lie `whole` in a region, or else show enough to learn from.

        Others that reach into it may be found or missed.
        """
        shapely.prepare([region, wider := region.buffer(_ROUNDING, join_style="mitre")])
        outlines = self.outlines[rows := np.flatnonzero(shapely.intersects(region, self.outlines))]
        inside = shapely.covers(wider, outlines) if whole else holds(region, self.labelled)[rows]
        if not whole:
            shown = shapely.area(shapely.intersection(outlines[~inside], region))
            inside[~inside] = shown > ENOUGH * shapely.area(outlines[~inside])
        cut = ~inside & ~self.ignore[rows].numpy()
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

    @cached_property
    def outlines(self) -> np.ndarray:
        """Every row's polygon, which is rotated where its label is."""
        return shapely.convex_hull(outlines_of(Objects(self.boxes, self.labels, self.corners)))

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
