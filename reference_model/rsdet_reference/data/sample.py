"""One labelled image, and its parts on the ground of each split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
import torch
from torch import Tensor

from rsdet_reference.boxes import ENOUGH, Objects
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
