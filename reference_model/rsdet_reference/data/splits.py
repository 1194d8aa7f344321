"""Making a split where a dataset has none, and finding it again."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rsdet_reference.data.dataset import SPLITS, Dataset, Problem, Sample, Split
from rsdet_reference.data.identity import duplicates, image_key

SavedSplit = Mapping[str, Sequence[str]]  # each split's image keys

_TEST_SHARE, _VAL_SHARE = 0.2, 0.1
# Not the run's seed, so that runs with different seeds are scored on the same images.
_SEED = "0"


def complete_split(data: Dataset, holdout: bool) -> Dataset:
    """Add a test split if the dataset has no split, and on request a val split if it has none."""
    copies = duplicates(data.samples)
    leaks = [group for group in copies if len({sample.split for sample in group}) > 1]
    if leaks:
        names = [" = ".join(map(data.name_of, group)) for group in leaks]
        problem = Problem("The same image lies in several of the dataset's own splits", names)
        data = replace(data, problems=[*data.problems, problem])

    original = {sample: group[0] for group in copies for sample in group}
    splits = {sample: sample.split for sample in data.samples}
    wanted: dict[Split, float] = {} if data.own_split else {"test": _TEST_SHARE}
    if holdout and not data.split("val"):
        wanted["val"] = _VAL_SHARE
    for split, share in wanted.items():
        groups: dict[Sample, list[Sample]] = {}
        for sample in (sample for sample in data.samples if splits[sample] == "train"):
            groups.setdefault(original.get(sample, sample), []).append(sample)
        splits.update(dict.fromkeys(_stratified(list(groups.values()), share), split))
    return _with_splits(data, splits)


def save_split(data: Dataset) -> SavedSplit:
    """What the weights remember. Hashes survive renaming, and give away no file's name."""
    return {split: [image_key(sample.path) for sample in data.split(split)] for split in SPLITS}


def restore_split(data: Dataset, saved: SavedSplit, unseen: Split = "test") -> Dataset:
    """Split a dataset as a run did. No image that the run trained on is moved out of training.

    `unseen` takes the images of another dataset that has no split.
    """
    known = {key: split for split in reversed(SPLITS) for key in saved.get(split, ())}
    if not known:
        return data
    found = {sample: known.get(image_key(sample.path)) for sample in data.samples}
    new = [data.name_of(sample) for sample, split in found.items() if not split]
    if data.own_split:
        held = [sample for sample in data.split("train") if found[sample] == "val"]
        seen = [data.name_of(s) for s in data.samples if s.split != "train" == found[s]]
        problem = Problem("The model was trained on these val or test images", seen)
        data = _with_splits(data, dict.fromkeys(held, "val"))
    else:
        # Images that were added to the run's dataset don't change its test.
        same = list(found.values()).count("test") > len(saved["test"]) / 2
        other: Split = "train" if same else unseen
        what = {
            "train": "Left out of the test the images that are new or changed since training",
            "test": "Took as test images those that are new or changed since training",
        }
        problem = Problem(what[other], new)
        data = _with_splits(data, {sample: split or other for sample, split in found.items()})
    return replace(data, problems=data.problems + [problem] * bool(problem.names))


def _stratified(groups: list[list[Sample]], share: float) -> list[Sample]:
    """Take whole groups, and about the same share among those whose rarest class is the same."""
    classes = [{label for sample in group for label in sample.labels.tolist()} for group in groups]
    frequency = Counter(label for labels in classes for label in labels)
    strata = [min(((frequency[c], c) for c in labels), default=(0, -1)) for labels in classes]
    lots = [hashlib.sha256(ascii(_SEED + g[0].path.stem).encode()).digest() for g in groups]

    taken: list[Sample] = []
    trained: set[int] = set()
    seen = 0
    for index in sorted(range(len(groups)), key=lambda index: (strata[index], lots[index])):
        group = groups[index]
        seen += len(group)
        # Every class gets a training image first.
        if classes[index] <= trained and share * seen - len(taken) >= len(group) / 2:
            taken += group
        else:
            trained |= classes[index]
    return taken


def _with_splits(data: Dataset, splits: Mapping[Sample, Split]) -> Dataset:
    samples = [
        sample
        if splits.get(sample) in (None, sample.split)
        else replace(sample, split=splits[sample])
        for sample in data.samples
    ]
    return replace(data, samples=samples)
