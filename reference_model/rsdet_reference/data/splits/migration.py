"""The splits of runs from format versions 1 and 2, which were made by other rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.sample import SPLITS, Sample, Split
from rsdet_reference.data.splits.hashes import file_key


def as_version_1(data: Dataset, holdout: bool) -> Dataset:
    """It read NWPU and COCO, made no test split, and held out every tenth image of COCO."""
    data = data.changing({s: replace(s, held_out={}) for s in data.samples if s.held_out})
    if data.format != "coco":
        return data
    made = ("val",) if data.made_val else ()
    splits = {s: s.split for s in data.samples if data.own_split and s.split not in made}
    if holdout and "val" not in splits.values():
        trained = (s for s in data.samples if splits.get(s, "train") == "train")
        splits |= dict.fromkeys(sorted(trained, key=lambda sample: sample.path)[1::10], "val")
        data = replace(data, made_val=True)
    return _with_only(data, [(s, splits.get(s, "train")) for s in data.samples])


def by_names(data: Dataset, names: Mapping[str, Sequence[str]]) -> Dataset:
    """As a run's split.json lists the images, also in that order."""
    by_name = {data.name_of(sample): sample for sample in data.samples}
    listed = ((by_name.get(name), split) for split in SPLITS for name in names.get(split, ()))
    return _with_only(data, [(sample, split) for sample, split in listed if sample])


def by_file_keys(data: Dataset, keys: Mapping[str, Sequence[str]]) -> Dataset:
    """As version 2 weights list the images. Different files may share a key."""
    known = {key: split for split in reversed(SPLITS) for key in keys[split]}
    return _with_only(data, [(s, known.get(file_key(s.path), "train")) for s in data.samples])


def _with_only(data: Dataset, splits: list[tuple[Sample, Split]]) -> Dataset:
    samples = [replace(s, split=split, left_out=False, held_out={}) for s, split in splits]
    return replace(data, samples=samples)
