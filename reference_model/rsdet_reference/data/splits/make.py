"""Making a split where a dataset has none, and keeping a given one free of leaks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.sample import SPLITS, Sample, Split
from rsdet_reference.data.splits.blocks import ONE_IN, with_blocks
from rsdet_reference.data.splits.image_groups import Groups, image_groups, versions
from rsdet_reference.geo.ground import Ground
from rsdet_reference.text import text_hash


def complete_split(data: Dataset, holdout: bool) -> Dataset:
    """Add a test split if the dataset has no split, and on request a val split if it has none.

    A site that holds much of the dataset is cut into blocks. Other images are set aside in groups.
    """
    if data.own_split:
        data = _off_later_ground(without_leaks(data, versions(data.samples)))
    wanted: list[Split] = [] if data.own_split else ["test"]
    if holdout and not data.split("val"):
        wanted, data = [*wanted, "val"], replace(data, made_val=True)
    groups = image_groups(data.split("train")) if wanted else []
    total, changed = sum(_objects_in(group) for _, group in groups), dict[Sample, Sample]()
    free: dict[str, list[Sample]] = defaultdict(list)
    for name, group in groups:
        is_large = any(s.place for s in group) and _objects_in(group) > total / ONE_IN["val"]
        if is_large and (cut := with_blocks(group, wanted)):
            changed |= cut
        else:
            free[name] += group
    for split in wanted:
        for name in _drawn(free, split, most=total / 2):
            changed |= {sample: replace(sample, split=split) for sample in free.pop(name)}
    parts = (part for sample in changed.values() for part in sample.parts)
    scored = {part.split for part in parts if len(part.objects.labels)}
    if lacking := [split for split in wanted if split not in scored]:
        for group in free.values():
            changed |= with_blocks(group, lacking)
    unplaced = [sample for sample, new in changed.items() if new.left_out]
    data = data.changing(changed).noting("Left out unplaced copies of divided scenes", unplaced)
    if not (data.own_split or data.split("test")) and len(data.samples) > 2:
        what = "Made no test, as there are too few objects or unrelated images; see --splits"
        data = data.noting(what, data.samples)
    return data


def _objects_in(group: Sequence[Sample]) -> int:
    return sum(len(sample.ignore) - int(sample.ignore.sum()) for sample in group)


def _off_later_ground(data: Dataset) -> Dataset:
    """Ground that several splits show belongs to the last of them: test, val, train."""
    later, changed = Ground(), dict[Sample, Sample]()
    for split in reversed(SPLITS):
        placed = [(sample, sample.place) for sample in data.split(split) if sample.place]
        if later.pieces:
            changed |= {s: new for s, at in placed if (new := s.off(later.on(at))) is not s}
        if split != "train":
            later += Ground.of(sample.ground for sample, _ in placed)
    what = "Left out the ground that val or test images show too"
    return data.changing(changed).noting(what, list(changed))


def without_leaks(data: Dataset, groups: Groups) -> Dataset:
    """Of each group of images that count as one, keep those in its last split: test, val, train."""
    leaking: list[Sample] = []
    for group in (group for group in groups if len(group) > 1):
        last = max((sample.split for sample in group), key=SPLITS.index)
        leaking += [sample for sample in group if sample.split != last]
    data = data.noting("Left out copies of images that lie in the val or test split", leaking)
    return data.changing({sample: replace(sample, left_out=True) for sample in leaking})


def _drawn(kin: Mapping[str, list[Sample]], split: Split, most: float) -> set[str]:
    """Each group draws a lot from its own name, so that no other image affects its side.

    The run's seed has no part, so that runs with different seeds are scored on the same images.
    A group with more than `most` objects stays for training.
    """

    def classes(name: str) -> set[int]:
        return {label for sample in kin[name] for label in sample.labels.tolist()}

    lots = {name: int(text_hash(split, name)[:12], 16) / 16**12 for name in kin}
    order, share = sorted(kin, key=lots.__getitem__), 1 / ONE_IN[split]
    count = sum(value < share for value in lots.values())
    # In a tiny dataset, chance must leave neither a class untrained nor this split empty.
    uses, drawn = Counter(label for name in kin for label in classes(name)), set[str]()
    for rank, name in enumerate(order):
        if rank >= count and (drawn or not round(share * len(kin))):
            break
        if all(uses[label] > 1 for label in classes(name)) and _objects_in(kin[name]) <= most:
            drawn.add(name)
            uses.subtract(classes(name))
    return drawn
