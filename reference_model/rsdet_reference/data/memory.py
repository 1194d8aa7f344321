"""What weights remember of the images that they and their ancestors saw.

An image is remembered by short hashes, its marks, which survive renaming and give away no name.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rsdet_reference.data.dataset import SPLITS, Dataset, Sample, Split
from rsdet_reference.data.identity import file_key, pixel_keys
from rsdet_reference.data.kinship import families, photo_name
from rsdet_reference.data.splits import without_leaks
from rsdet_reference.text import text_hash

# For each split, a text of marks for each image. The key "inherited" has those that earlier runs
# trained on. A mark without a colon is a `file_key`.
Memory = Mapping[str, Sequence[str]]

_PIXELS, _LABELS, _PHOTO = "p:", "l:", "r:"


def remember(data: Dataset, earlier: Memory) -> Memory:
    """The memory of a run on `data` that starts from weights with the memory `earlier`."""
    marks = _marks(data, data.samples)
    own = {str(split): [" ".join(marks[s]) for s in data.split(split)] for split in SPLITS}
    inherited = _all_in(earlier, "train", "inherited") - _all_in(own, "train")
    return own | {"inherited": sorted(inherited)}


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
    marks = _marks(data, samples, any(":" not in mark for mark in known))
    present = {mark for own in marks.values() for mark in own if not mark.startswith(_PHOTO)}

    def found(split: Split) -> int:
        return sum(not present.isdisjoint(image.split()) for image in memory[split])

    def side(group: Sequence[Sample]) -> Split | None:
        sides = {known.get(mark) for sample in group for mark in marks[sample]}
        return next((split for split in SPLITS if split in sides), None)

    same = 2 * sum(map(found, SPLITS)) > sum(len(memory[split]) for split in SPLITS)
    if unseen and (same or found("test")):
        lost = len(memory["test"]) - found("test")
        data = replace(
            data, missing={**data.missing, "test": max(lost, data.missing.get("test", 0))}
        )
    ours = [s for s in samples if not data.own_split or (data.held_out and s.split != "test")]
    splits: dict[Sample, Split] = {}
    new: list[Sample] = []
    for family in families(ours).values():
        if not (split := side(family)):
            new += family
        elif (split == "val" and data.held_out) or (split == "test" and not data.own_split):
            splits |= dict.fromkeys(family, split)
        else:
            splits |= dict.fromkeys(family, "train")
    if unseen and not data.own_split:
        # Images that were added to the run's dataset don't change its test.
        splits |= dict.fromkeys(new, "train" if same else unseen)
        if same or unseen == "test":
            what = "Left out of the test" if same else "Took as test images"
            data = data.noting(f"{what} those that are new since training", new)
    given = set(samples).difference(ours)
    learned = [s for s in samples if s in given and side([s]) == "train"]
    data = data.noting("Left out val or test images that the weights have learned from", learned)
    return data.with_splits(splits, left_out=learned)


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
            own.append(_LABELS + short(data.name_of(sample).rpartition(".")[0], layouts[sample]))
        # Many datasets number their photos, so a number alone proves nothing.
        if (photo := photo_name(sample)) and not photo.isdecimal():
            own.append(_PHOTO + short(photo))
        marks[sample] = own + ([file_key(sample.path)] if by_file else [])
    return marks
