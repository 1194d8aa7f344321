"""What weights remember of the images that they and their ancestors saw.

An image is remembered by short hashes, its marks, which survive renaming and give away no name.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import shapely

from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.sample import SPLITS, Sample, Split
from rsdet_reference.data.splits import seen_ground
from rsdet_reference.data.splits.hashes import file_key, pixel_keys, same_pixels
from rsdet_reference.data.splits.image_groups import image_groups, versions
from rsdet_reference.data.splits.make import without_leaks
from rsdet_reference.data.splits.seen_ground import SIDES, Map, map_of
from rsdet_reference.data.splits.tile_names import photo_name
from rsdet_reference.geo.ground import Ground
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
    own_marks = _own({sample: marks[sample] for sample in used})
    divisions = seen_ground.remember_divisions(own_marks, earlier.get("ground", ()))
    on_the_map = {f"map {k}": own.as_texts() for k, own in map_of(used, _map(earlier)).items()}
    return own | {"inherited": sorted(inherited), "ground": divisions} | on_the_map


def for_training(data: Dataset, memory: Memory) -> Dataset:
    """Keep each image that the weights know on its side, and copies of tests out of training."""
    data = without_leaks(data, same_pixels([s for s in data.samples if not s.left_out]))
    if not memory:
        return data
    data = _as_trained(data, memory)
    # Images from different runs may disagree on ground that none trained on. Training's wins.
    return _as_trained(data, remember(data, memory)) if any(s.place for s in data.samples) else data


def for_scoring(data: Dataset, memory: Memory, holdout: bool, unseen: Split = "test") -> Dataset:
    """Split a dataset as a run did, with nothing that the weights learned from in val or test.

    `unseen` takes the images of another dataset that has no split.
    """
    data = replace(data, made_val=data.made_val or (holdout and not data.split("val")))
    if not memory:
        return data
    known = _Known(data, memory)
    found = _found(memory, known.marks)
    same = 2 * sum(found.values()) > sum(len(memory[split]) for split in SPLITS)
    # Images that were added to the run's dataset don't change its test.
    fresh: Split = "train" if same or data.own_split else unseen
    new = {s: known.on_its_ground(replace(s, split=fresh, held_out={})) for s in known.new}
    if not data.own_split and (same or unseen == "test"):
        what = "Left out of the test" if same else "Took as test images"
        whole = [own for own in new.values() if own.split == fresh and not own.held_out]
        data = data.noting(f"{what} those that are new since training", whole)
    if (same or found["test"]) and found["test"] < len(memory["test"]):
        there = _found(memory, _marks(data, data.samples, _is_by_file(memory)))["test"]
        there += sum(same and own.split == "test" for own in new.values())  # saved anew
        lost = max(len(memory["test"]) - there, data.missing.get("test", 0))
        data = replace(data, missing={**data.missing, "test": lost})

    data, given = _unlearned(data, known)
    changed = known.recalled | new | given
    if not data.has_areas:
        changed = {sample: known.labelled_part(sample, own) for sample, own in changed.items()}
    return data.changing(changed)


def has_its_training_images(data: Dataset, memory: Memory) -> bool:
    marks = _marks(data, data.samples, _is_by_file(memory))
    return _found(memory, marks)["train"] == len(memory["train"])


class _Known:
    """What a memory says about the images of one dataset.

    Those whose side is ours to choose are `recalled` or `new`. The dataset itself calls the `given`
    ones val or test.
    """

    def __init__(self, data: Dataset, memory: Memory) -> None:
        used = [sample for sample in data.samples if not sample.left_out]
        # The training images of a given split stay there, unless some were held out.
        ours = [s for s in used if not data.own_split or (data.made_val and s.split != "test")]
        self._kept = [k for k in SPLITS if (data.made_val if k == "val" else not data.own_split)]
        self.given = [sample for sample in used if sample.split not in ("train", *self._kept)]

        inherited, has_map = _all_in(memory, "inherited"), "map train" in memory
        self._sides: dict[str, Split] = {m: k for k in SPLITS[::-1] for m in _all_in(memory, k)}
        self._sides |= dict.fromkeys(inherited, "train")
        unmapped = [s for s in data.samples if s.place and (inherited or not has_map)]
        self.marks = _marks(data, list({*ours, *self.given, *unmapped}), _is_by_file(memory))
        divisions = seen_ground.recall_divisions(_own(self.marks), memory.get("ground", ()))
        self._held_out = {sample: own.held_out for sample, own in divisions.items()}
        self._areas = {sample: own.labelled for sample, own in divisions.items()}
        # Weights before version 4 have no map, but their images that are still there give one.
        unmapped = [s for s in unmapped if not (has_map and inherited.isdisjoint(self.marks[s]))]
        seen = (
            replace(self._as_seen(sample, split, SPLITS), region=self._areas.get(sample))
            for sample in unmapped
            if (split := self._side([sample]))
        )
        self.map = map_of(seen, _map(memory))
        self.recalled = self._on_their_sides(ours)
        self.new = [sample for sample in ours if sample not in self.recalled]

    def on_its_ground(self, sample: Sample) -> Sample:
        return seen_ground.on_known_ground(sample, self.map, self._kept)

    def labelled_part(self, sample: Sample, changed: Sample) -> Sample:
        area = self._areas.get(sample)
        return changed.within(area) if area else seen_ground.on_labelled_ground(changed, self.map)

    def unlearned_part(self, sample: Sample) -> Sample:
        own = sample.off(self.map["train"].on(sample.place)) if sample.place else sample
        if self._side([sample]) != "train":
            return own
        held_out = shapely.union_all([*self._held_out.get(sample, {}).values()])
        return own.off(sample.frame.difference(held_out))

    def _on_their_sides(self, samples: Sequence[Sample]) -> dict[Sample, Sample]:
        """An image that the weights know keeps its side, and a new copy or tile takes that too."""
        changed, related = {}, (own for _, own in image_groups(samples, on_the_map=False))
        for group in (*related, *versions(samples)):
            if not (split := self._side(group)):
                continue
            is_divided = any(map(self._held_out.get, group))
            for sample in group:
                own = self._as_seen(sample, split, self._kept)
                own = seen_ground.off_trained_ground(own, self.map)
                # Without a place, nothing says where the blocks lie on a new one.
                lost = is_divided and not (sample.place or self._side([sample]))
                changed[sample] = replace(own, left_out=lost)
        return changed

    def _side(self, group: Sequence[Sample]) -> Split | None:
        sides = {self._sides.get(mark) for sample in group for mark in self.marks[sample]}
        return next((split for split in SPLITS if split in sides), None)

    def _as_seen(self, sample: Sample, split: Split, kept: Sequence[Split]) -> Sample:
        """On that side, or divided as it was. Only the `kept` splits stay apart from training."""
        blocks = self._held_out.get(sample, {})
        side = split if split in kept and not blocks else "train"
        return replace(sample, split=side, held_out={k: blocks[k] for k in blocks if k in kept})


def _as_trained(data: Dataset, memory: Memory) -> Dataset:
    known = _Known(data, memory)
    if known.new:  # which follow the recalled ones onto new ground too
        known.map = map_of(known.recalled.values(), known.map)
    data, given = _unlearned(data, known)
    return data.changing(known.recalled | {s: known.on_its_ground(s) for s in known.new} | given)


def _unlearned(data: Dataset, known: _Known) -> tuple[Dataset, dict[Sample, Sample]]:
    """What may be scored of each given image, and the dataset with a note on the rest."""
    parts = {sample: known.unlearned_part(sample) for sample in known.given}
    what = "Left out val or test ground that the weights have learned from"
    return data.noting(what, [sample for sample, own in parts.items() if own is not sample]), parts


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
        photo = photo_name(sample)
        if uses[layouts.get(sample, "")] == 1:
            own.append(_LABELS + short(photo or folded(sample.path.stem), layouts[sample]))
        # Many datasets number their photos, so a number alone proves nothing.
        if photo and not photo.isdecimal():
            own.append(_PHOTO + short(photo))
        marks[sample] = own + ([file_key(sample.path)] if by_file else [])
    return marks
