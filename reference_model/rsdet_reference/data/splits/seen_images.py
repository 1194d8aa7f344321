"""What weights remember of the images that they and their ancestors saw.

An image is remembered by short hashes, its marks, which survive renaming and give away no name.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rsdet_reference.data.dataset import SPLITS, Dataset, Sample, Split
from rsdet_reference.data.splits.ground import recall_ground, remember_ground, with_known_blocks
from rsdet_reference.data.splits.hashes import file_key, pixel_keys
from rsdet_reference.data.splits.image_groups import families, versions
from rsdet_reference.data.splits.make import without_leaks
from rsdet_reference.data.splits.tile_names import photo_name
from rsdet_reference.text import folded, text_hash

# For each split, a text of marks for each image. The key "inherited" has those that earlier runs
# trained on, and "ground" a text for each `Ground`. A mark without a colon is a `file_key`.
Memory = Mapping[str, Sequence[str]]

_PIXELS, _LABELS, _PHOTO = "p:", "l:", "r:"


def remember(data: Dataset, earlier: Memory) -> Memory:
    """The memory of a run on `data` that starts from weights with the memory `earlier`."""
    marks = _marks(data, data.samples)
    used = [sample for sample in data.samples if not sample.left_out]
    own = {str(k): [" ".join(marks[s]) for s in used if s.split == k] for k in SPLITS}
    inherited = _all_in(earlier, "train", "inherited") - _all_in(own, "train")
    ground = remember_ground(_own({s: marks[s] for s in used}), earlier.get("ground", ()))
    return own | {"inherited": sorted(inherited), "ground": ground}


def for_training(data: Dataset, memory: Memory) -> Dataset:
    """Keep each image that the weights know on its side, and copies of tests out of training."""
    by_pixels = defaultdict(list)  # this also finds the copies that were saved in another way
    for sample, key in pixel_keys([s for s in data.samples if not s.left_out]).items():
        by_pixels[key].append(sample)
    return _recalled(without_leaks(data, list(by_pixels.values())), memory, None)


def for_scoring(data: Dataset, memory: Memory, holdout: bool, unseen: Split = "test") -> Dataset:
    """Split a dataset as a run did, with nothing that the weights learned from in val or test.

    `unseen` takes the images of another dataset that has no split.
    """
    held_out = data.held_out or (holdout and not data.split("val"))
    return _recalled(replace(data, held_out=held_out), memory, unseen)


def _recalled(data: Dataset, memory: Memory, unseen: Split | None) -> Dataset:
    known: dict[str, Split] = {m: split for split in SPLITS[::-1] for m in _all_in(memory, split)}
    known |= dict.fromkeys(_all_in(memory, "inherited"), "train")
    if not known:
        return data
    # The training images of a given split stay there, unless some were held out.
    movable = not data.own_split or data.held_out
    samples = [s for s in data.samples if not s.left_out and (movable or s.split != "train")]
    marks = _marks(data, samples, by_file := any(":" not in mark for mark in known))

    def side(group: Sequence[Sample]) -> Split | None:
        sides = {known.get(mark) for sample in group for mark in marks[sample]}
        return next((split for split in SPLITS if split in sides), None)

    ours = [s for s in samples if not data.own_split or (data.held_out and s.split != "test")]
    # An image that the weights know keeps its side. A new one takes that of its family.
    sides: dict[Sample, Split] = {}
    kept = [k for k in SPLITS if (data.held_out if k == "val" else not data.own_split)]
    ground, changed = recall_ground(_own(marks), memory.get("ground", ())), {}
    for group in (*(kin := families(ours).values()), *versions(ours)):
        if split := side(group):
            sides |= dict.fromkeys(group, split if split in kept else "train")
    for family in kin:
        if unseen or side(family):  # new blocks are only for ground that is new to a training
            for sample in family:
                changed[sample] = with_known_blocks(sample, [] if unseen else family, ground, kept)
    if unseen:
        found = _found(memory, marks)
        same = 2 * sum(found.values()) > sum(len(memory[split]) for split in SPLITS)
        if (same or found["test"]) and found["test"] < len(memory["test"]):
            lost = len(memory["test"]) - _found(memory, _marks(data, data.samples, by_file))["test"]
            data = replace(
                data, missing={**data.missing, "test": max(lost, data.missing.get("test", 0))}
            )
        new = [] if data.own_split else [sample for sample in ours if sample not in sides]
        # Images that were added to the run's dataset don't change its test.
        sides |= dict.fromkeys(new, "train" if same else unseen)
        if same or unseen == "test":
            what = "Left out of the test" if same else "Took as test images"
            data = data.noting(f"{what} those that are new since training", new)
    given = set(samples).difference(ours)
    learned = [s for s in samples if s in given and side([s]) == "train"]
    data = data.noting("Left out val or test images that the weights have learned from", learned)
    changed |= {s: replace(changed.get(s, s), split=split) for s, split in sides.items()}
    changed |= {sample: replace(sample, left_out=True) for sample in learned}
    # Unlabelled ground would give false alarms, so a score needs no --areas to leave it out.
    for sample, (_, labelled, _) in ground.items() if unseen else ():
        if sample.region is None and labelled is not None:
            changed[sample] = changed.get(sample, sample).within(labelled)
    return data.changing(changed)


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
