"""What weights remember of the ground: on the map, and within each image that was divided.

Where images have a place, an object is scored only if neither the run nor an ancestor trained on
its ground.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import shapely

from rsdet_reference.data.sample import SPLITS, Sample, Split
from rsdet_reference.geo.ground import Ground
from rsdet_reference.geo.regions import Region, solid, without

Marks = Mapping[Sample, Sequence[str]]
Map = dict[str, Ground]  # for each split, and for the ground outside the labelled areas
SIDES = (*SPLITS, "unlabelled")


class Division(NamedTuple):
    """In an image's pixels, so that it holds without a place, or with a corrected one."""

    marks: Sequence[str]
    labelled: Region | None
    held_out: Mapping[Split, Region]

    def as_text(self) -> str:
        regions = [("labelled", self.labelled), *self.held_out.items()]
        wkb = {name: region.wkb_hex for name, region in regions if region is not None}
        return json.dumps({"marks": self.marks, **wkb})

    @classmethod
    def from_text(cls, text: str) -> "Division":
        saved = json.loads(text)
        held_out = {split: shapely.from_wkb(saved[split]) for split in SPLITS if split in saved}
        return cls(saved["marks"], shapely.from_wkb(saved.get("labelled")), held_out)


def remember_divisions(marks: Marks, earlier: Sequence[str]) -> list[str]:
    """Those of a run's images, and those of its ancestors' other images."""
    present = {mark for own in marks.values() for mark in own}
    own = [Division(marks[s], s.region, s.held_out) for s in marks if s.held_out or s.region]
    others = [text for text in earlier if present.isdisjoint(Division.from_text(text).marks)]
    return [*(division.as_text() for division in own), *others]


def recall_divisions(marks: Marks, texts: Sequence[str]) -> dict[Sample, Division]:
    by_mark = {mark: own for own in map(Division.from_text, texts) for mark in own.marks}
    return {s: by_mark[mark] for s, own in marks.items() for mark in own if mark in by_mark}


def map_of(samples: Iterable[Sample], earlier: Map) -> Map:
    placed = [(sample, sample.place) for sample in samples if sample.place]
    parts = [part for sample, _ in placed for part in sample.parts]
    own = {str(k): Ground.of(part.ground for part in parts if part.split == k) for k in SPLITS}
    own["unlabelled"] = Ground.of((at, s.frame - s.region) for s, at in placed if s.region)
    return {side: earlier[side] + own[side] for side in SIDES}


def off_trained_ground(sample: Sample, known: Map) -> Sample:
    """For an image that was seen itself, whose held-out ground a later run may have trained on."""
    if not sample.place or (sample.split == "train" and not sample.held_out):
        return sample
    trained, held_out = known["train"].on(sample.place), _held_out(sample)
    return sample.holding_out({split: without(own, trained) for split, own in held_out.items()})


def on_known_ground(sample: Sample, known: Map, kept: Collection[Split]) -> Sample:
    """Ground keeps the side that it had, if that is `kept`. New ground keeps the image's own."""
    if not sample.place:
        return sample
    sides = {split: solid(known[split].on(sample.place)) for split in SPLITS}
    if not (taken := shapely.union_all(list(sides.values()))).area:
        return sample
    held_out, earlier = _held_out(sample), sides["train"]
    for split in SPLITS[1:]:
        own = without(held_out.get(split, shapely.Polygon()), taken)
        held_out[split] = without(own | sides[split] if split in kept else own, earlier)
        earlier |= sides[split]
    return sample.holding_out(held_out)


def on_labelled_ground(sample: Sample, known: Map) -> Sample:
    """Unlabelled ground would give false alarms, so a score needs no --areas to leave it out."""
    if not (sample.place and (unlabelled := known["unlabelled"].on(sample.place)).area):
        return sample
    labelled = shapely.union_all([known[split].on(sample.place) for split in SPLITS])
    rest = without(frame := sample.frame, unlabelled - labelled)
    if rest is frame:
        return sample
    return replace(sample.within(rest), left_out=sample.left_out or not rest.area)


def _held_out(sample: Sample) -> dict[Split, Region]:
    return dict(sample.held_out) if sample.split == "train" else {sample.split: sample.frame}
