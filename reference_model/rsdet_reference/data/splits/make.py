"""Making a split where a dataset has none, and keeping a given one free of leaks."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from rsdet_reference.data.dataset import SPLITS, Dataset, Sample, Split
from rsdet_reference.data.splits.blocks import with_blocks
from rsdet_reference.data.splits.image_groups import Groups, families, versions
from rsdet_reference.text import text_hash

_SHARES: dict[Split, float] = {"test": 0.2, "val": 0.1}


def complete_split(data: Dataset, holdout: bool) -> Dataset:
    """Add a test split if the dataset has no split, and on request a val split if it has none.

    Whole images are set aside where there are enough, and otherwise blocks of their ground.
    """
    if data.own_split:
        data = without_leaks(data, versions(data.samples))
    wanted: list[Split] = [] if data.own_split else ["test"]
    if holdout and not data.split("val"):
        wanted, data = [*wanted, "val"], replace(data, held_out=True)
    free = families(data.split("train")) if wanted else {}
    splits: dict[Sample, Split] = {}
    for split in wanted:
        for name in _drawn(free, split):
            splits |= dict.fromkeys(free.pop(name), split)
    changed = {sample: replace(sample, split=split) for sample, split in splits.items()}
    scored = {split for sample, split in splits.items() if len(sample.objects.labels)}
    if lacking := [split for split in wanted if split not in scored]:
        for family in free.values():
            changed |= with_blocks(family, lacking)
    data = data.changing(changed)
    if not (data.own_split or data.split("test")) and len(data.samples) > 2:
        what = "Made no test, as there are too few objects or unrelated images; see --splits"
        data = data.noting(what, data.samples)
    return data


def without_leaks(data: Dataset, groups: Groups) -> Dataset:
    """Of each group of images that count as one, keep those in its last split: test, val, train."""
    leaking: list[Sample] = []
    for group in (group for group in groups if len(group) > 1):
        last = max((sample.split for sample in group), key=SPLITS.index)
        leaking += [sample for sample in group if sample.split != last]
    data = data.noting("Left out copies of images that lie in the val or test split", leaking)
    return data.with_splits({}, left_out=leaking)


def _drawn(kin: Mapping[str, list[Sample]], split: Split) -> set[str]:
    """Each family draws a lot from its own name, so that no other image affects its side.

    The run's seed has no part, so that runs with different seeds are scored on the same images.
    """

    def lot(name: str) -> float:
        return int(text_hash(split, name)[:12], 16) / 16**12

    def classes(name: str) -> set[int]:
        return {label for sample in kin[name] for label in sample.labels.tolist()}

    lots, share = {name: lot(name) for name in kin}, _SHARES[split]
    order = sorted(kin, key=lots.__getitem__)
    count = sum(value < share for value in lots.values())
    # In a tiny dataset, chance must leave neither a class untrained nor this split empty.
    uses, drawn = Counter(label for name in kin for label in classes(name)), set[str]()
    for rank, name in enumerate(order):
        if rank >= count and (drawn or not round(share * len(kin))):
            break
        if all(uses[label] > 1 for label in classes(name)):
            drawn.add(name)
            uses.subtract(classes(name))
    return drawn
