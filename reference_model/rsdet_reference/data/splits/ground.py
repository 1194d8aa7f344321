"""What weights remember of the ground within an image: its labelled areas and held-out blocks."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from rsdet_reference.data.dataset import SPLITS, Sample, Split
from rsdet_reference.data.splits.blocks import carried
from rsdet_reference.geo.regions import Region

Marks = Mapping[Sample, Sequence[str]]


class Ground(NamedTuple):
    """In the image's pixels, which give away no place."""

    marks: Sequence[str]
    labelled: Region | None
    blocks: Mapping[Split, Region]

    def as_text(self) -> str:
        regions = [("labelled", self.labelled), *self.blocks.items()]
        wkb = {name: region.wkb_hex for name, region in regions if region is not None}
        return json.dumps({"marks": self.marks, **wkb})

    @classmethod
    def from_text(cls, text: str) -> "Ground":
        saved = json.loads(text)
        blocks = {split: shapely.from_wkb(saved[split]) for split in SPLITS if split in saved}
        return cls(saved["marks"], shapely.from_wkb(saved.get("labelled")), blocks)


def remember_ground(marks: Marks, earlier: Sequence[str]) -> list[str]:
    """That of a run's images, and that of its ancestors' other images."""
    present = {mark for own in marks.values() for mark in own}
    own = [Ground(marks[s], s.region, s.blocks) for s in marks if s.blocks or s.region is not None]
    others = [text for text in earlier if present.isdisjoint(Ground.from_text(text).marks)]
    return [*(ground.as_text() for ground in own), *others]


def recall_ground(marks: Marks, texts: Sequence[str]) -> dict[Sample, Ground]:
    by_mark = {mark: ground for ground in map(Ground.from_text, texts) for mark in ground.marks}
    return {s: by_mark[mark] for s, own in marks.items() for mark in own if mark in by_mark}


def with_known_blocks(
    sample: Sample,
    family: Sequence[Sample],
    known: Mapping[Sample, Ground],
    kept: Collection[Split],
) -> Sample:
    """An image's own blocks, or for a new one those of its family. Only `kept` stay held out."""
    held = {
        other: {split: region for split, region in known[other].blocks.items() if split in kept}
        for other in ([sample] if sample in known else family)
        if other in known
    }
    if sample in held:
        return replace(sample, blocks=held[sample])
    parts: dict[Split, list[Region]] = {}
    for other, blocks in held.items():
        if blocks and not (sample.place and other.place):  # nothing says where they lie on it
            return replace(sample, blocks={}, left_out=True)
        shapes = {split: np.array([region]) for split, region in blocks.items()}
        for split, region in carried(shapes, other, sample).items():
            parts.setdefault(split, []).append(region)
    return replace(sample, blocks={split: shapely.union_all(own) for split, own in parts.items()})
