"""What weights remember of the images that they and their ancestors saw.

An image is remembered by short hashes, its marks, which survive renaming and give away no name.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import shapely

from rsdet_reference.data.dataset import SPLITS, Dataset, Sample, Split
from rsdet_reference.data.splits.hashes import file_key, pixel_keys
from rsdet_reference.data.splits.image_groups import image_groups, versions
from rsdet_reference.data.splits.make import without_leaks
from rsdet_reference.data.splits.seen_ground import (
    SIDES,
    Map,
    map_of,
    off_trained_ground,
    on_known_ground,
    on_labelled_ground,
    recall_divisions,
    remember_divisions,
)
from rsdet_reference.data.splits.tile_names import photo_name
from rsdet_reference.geo.ground import Ground
from rsdet_reference.geo.regions import Region
from rsdet_reference.text import folded, text_hash

# For each split, a text of marks for each image. The key "inherited" has those that earlier runs
# trained on, "ground" a text for each `Division`, and "map train" and so on those of a `Ground`.
# A mark without a colon is a `file_key`.
Memory = Mapping[str, Sequence[str]]

_PIXELS, _LABELS, _PHOTO = "p:", "l:", "r:"


def remember(data: Dataset, earlier: Memory) -> Memory:
    """The memory of a run on `data` that starts from weights with the memory `earlier`."""
    marks = _marks(data, data.samples)
    used = [sample for sample in data.samples if not sample.left_out]
    own = {str(k): [" ".join(marks[s]) for s in used if s.split == k] for k in SPLITS}
    inherited = _all_in(earlier, "train", "inherited") - _all_in(own, "train")
    divisions = remember_divisions(_own({s: marks[s] for s in used}), earlier.get("ground", ()))
    on_the_map = {f"map {k}": own.as_texts() for k, own in map_of(used, _map(earlier)).items()}
    return own | {"inherited": sorted(inherited), "ground": divisions} | on_the_map


def for_training(data: Dataset, memory: Memory) -> Dataset:
    """Keep each image that the weights know on its side, and copies of tests out of training."""
    by_pixels = defaultdict(list)  # this also finds the copies that were saved in another way
    for sample, key in pixel_keys([s for s in data.samples if not s.left_out]).items():
        by_pixels[key].append(sample)
    data = without_leaks(data, list(by_pixels.values()))
    recalled = _recalled(data, memory, None)
    if not (memory and any(sample.place for sample in data.samples)):
        return recalled
    # Images from different runs may disagree on ground that none trained on. Training's wins.
    return _recalled(recalled, remember(recalled, memory), None)


def for_scoring(data: Dataset, memory: Memory, holdout: bool, unseen: Split = "test") -> Dataset:
    """Split a dataset as a run did, with nothing that the weights learned from in val or test.

    `unseen` takes the images of another dataset that has no split.
    """
    made_val = data.made_val or (holdout and not data.split("val"))
    return _recalled(replace(data, made_val=made_val), memory, unseen)


def has_its_training_images(data: Dataset, memory: Memory) -> bool:
    marks = _marks(data, data.samples, _is_by_file(memory))
    return _found(memory, marks)["train"] == len(memory["train"])


class _Known:
    """What a memory says about the images of one dataset."""

    def __init__(self, data: Dataset, memory: Memory, asked: Sequence[Sample]) -> None:
        inherited, has_map = _all_in(memory, "inherited"), "map train" in memory
        self._sides: dict[str, Split] = {m: k for k in SPLITS[::-1] for m in _all_in(memory, k)}
        self._sides |= dict.fromkeys(inherited, "train")
        unmapped = [s for s in data.samples if s.place and (inherited or not has_map)]
        self.marks = _marks(data, list({*asked, *unmapped}), _is_by_file(memory))
        self.divisions = recall_divisions(_own(self.marks), memory.get("ground", ()))
        # Weights before version 4 have no map, but their images that are still there give one.
        unmapped = [s for s in unmapped if not (has_map and inherited.isdisjoint(self.marks[s]))]
        areas = {sample: own.labelled for sample, own in self.divisions.items()}
        seen = (
            replace(self.as_seen(sample, split, SPLITS), region=areas.get(sample))
            for sample in unmapped
            if (split := self.side([sample]))
        )
        self.map = map_of(seen, _map(memory))

    def side(self, group: Sequence[Sample]) -> Split | None:
        sides = {self._sides.get(mark) for sample in group for mark in self.marks[sample]}
        return next((split for split in SPLITS if split in sides), None)

    def held_out(self, sample: Sample) -> Mapping[Split, Region]:
        return self.divisions[sample].held_out if sample in self.divisions else {}

    def as_seen(self, sample: Sample, split: Split, kept: Sequence[Split]) -> Sample:
        """On that side, or divided as it was. Only the `kept` splits stay apart from training."""
        held_out = {k: region for k, region in self.held_out(sample).items() if k in kept}
        side = split if split in kept and not self.held_out(sample) else "train"
        return replace(sample, split=side, held_out=held_out)


def _recalled(data: Dataset, memory: Memory, unseen: Split | None) -> Dataset:
    if not memory:
        return data
    used = [sample for sample in data.samples if not sample.left_out]
    # The training images of a given split stay there, unless some were held out.
    ours = [s for s in used if not data.own_split or (data.made_val and s.split != "test")]
    kept = [k for k in SPLITS if (data.made_val if k == "val" else not data.own_split)]
    given = [sample for sample in used if sample.split not in ("train", *kept)]
    known = _Known(data, memory, [*ours, *given])
    changed = _on_their_sides(ours, known, kept)
    if not unseen and len(changed) < len(ours):  # new images follow them onto new ground too
        known.map = map_of(changed.values(), known.map)

    found = _found(memory, known.marks)
    same = 2 * sum(found.values()) > sum(len(memory[split]) for split in SPLITS)
    # Images that were added to the run's dataset don't change its test.
    fresh: Split = "train" if same or data.own_split else unseen or "train"
    for sample in (new := [sample for sample in ours if sample not in changed]):
        own = replace(sample, split=fresh, held_out={}) if unseen else sample
        changed[sample] = on_known_ground(own, known.map, kept)
    if unseen and not data.own_split and (same or unseen == "test"):
        what = "Left out of the test" if same else "Took as test images"
        whole = [s for s in new if changed[s].split == fresh and not changed[s].held_out]
        data = data.noting(f"{what} those that are new since training", whole)
    if unseen and (same or found["test"]) and found["test"] < len(memory["test"]):
        there = _found(memory, _marks(data, data.samples, _is_by_file(memory)))["test"]
        there += sum(same and changed[sample].split == "test" for sample in new)  # saved anew
        lost = max(len(memory["test"]) - there, data.missing.get("test", 0))
        data = replace(data, missing={**data.missing, "test": lost})

    changed |= {sample: _unlearned(sample, known) for sample in given}
    learned = [sample for sample in given if changed[sample] is not sample]
    data = data.noting("Left out val or test ground that the weights have learned from", learned)
    for sample, own in changed.items() if unseen and not data.has_areas else ():
        division = known.divisions.get(sample)
        labelled = division and division.labelled
        changed[sample] = own.within(labelled) if labelled else on_labelled_ground(own, known.map)
    return data.changing(changed)


def _on_their_sides(
    samples: Sequence[Sample], known: _Known, kept: Sequence[Split]
) -> dict[Sample, Sample]:
    """An image that the weights know keeps its side, and a new copy or tile takes that side too."""
    changed = {}
    for group in (*(own for _, own in image_groups(samples, on_the_map=False)), *versions(samples)):
        if not (split := known.side(group)):
            continue
        is_divided = any(map(known.held_out, group))
        for sample in group:
            own = off_trained_ground(known.as_seen(sample, split, kept), known.map)
            # Without a place, nothing says where the blocks lie on a new one.
            is_lost = is_divided and not (sample.place or known.side([sample]))
            changed[sample] = replace(own, left_out=is_lost)
    return changed


def _unlearned(sample: Sample, known: _Known) -> Sample:
    """What may be scored of an image that the dataset calls val or test."""
    own = sample.off(known.map["train"].on(sample.place)) if sample.place else sample
    if known.side([sample]) != "train":
        return own
    return own.off(sample.frame.difference(shapely.union_all([*known.held_out(sample).values()])))


def _map(memory: Memory) -> Map:
    return {side: Ground.from_texts(memory.get(f"map {side}", ())) for side in SIDES}


def _is_by_file(memory: Memory) -> bool:
    return "inherited" not in memory


def _own(marks: Mapping[Sample, list[str]]) -> dict[Sample, list[str]]:
    """The marks that stand for an image itself, and not for its siblings too."""
    return {s: [mark for mark in own if not mark.startswith(_PHOTO)] for s, own in marks.items()}


def _found(memory: Memory, marks: Mapping[Sample, list[str]]) -> dict[Split, int]:
    """How many of each split's images are there themselves, and not just as a sibling."""
    present = {mark for own in _own(marks).values() for mark in own}
    return {k: sum(not present.isdisjoint(image.split()) for image in memory[k]) for k in SPLITS}


def _all_in(memory: Memory, *keys: str) -> set[str]:
    return {mark for key in keys for image in memory.get(key, ()) for mark in image.split()}


def _marks(
    data: Dataset, samples: Sequence[Sample], by_file: bool = False
) -> dict[Sample, list[str]]:
    """An image's pixels; its name with its boxes, which outlast a new compression; its photo."""

    def short(*values: object) -> str:
        return text_hash(*values)[:16]

    layouts = {s: short(s.shape, s.boxes.round().tolist()) for s in data.samples if len(s.boxes)}
    pixels, uses, marks = pixel_keys(samples), Counter(layouts.values()), {}
    for sample in samples:
        own = [_PIXELS + pixels[sample]] if sample in pixels else []
        if uses[layouts.get(sample, "")] == 1:
            own.append(
                _LABELS + short(photo_name(sample) or folded(sample.path.stem), layouts[sample])
            )
        # Many datasets number their photos, so a number alone proves nothing.
        if (photo := photo_name(sample)) and not photo.isdecimal():
            own.append(_PHOTO + short(photo))
        marks[sample] = own + ([file_key(sample.path)] if by_file else [])
    return marks
