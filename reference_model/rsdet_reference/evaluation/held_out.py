"""The images on which a model may be scored: those that it has not learned from."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rsdet_reference.console import say
from rsdet_reference.data import Dataset, Split, read_dataset
from rsdet_reference.data.sample import SPLITS
from rsdet_reference.data.splits.migration import as_version_1
from rsdet_reference.data.splits.seen_images import for_scoring
from rsdet_reference.errors import InputError, UnknownPartError
from rsdet_reference.models.weights import ModelCard

DataLike = Dataset | str | os.PathLike[str]


def scored_images(
    data: DataLike, card: ModelCard, name: str | None, **reading: Any
) -> tuple[Dataset, Split]:
    """`name` is a split, or else a list or folder of the dataset, which becomes its test."""
    split = next((split for split in SPLITS if split == name), None)
    if split or not name:
        data = dataset_as_trained(data, card, **reading)
        return data, split or default_split(data)
    if isinstance(data, Dataset):
        reading, data = reading | {"format": data.format}, data.path
    part = _read(Path(data), card, reading | {"splits": {"test": name}})
    # The rest of the run's test is not missing from a part.
    return replace(dataset_as_trained(part, card), missing=part.missing), "test"


def dataset_as_trained(
    data: DataLike, card: ModelCard, unseen: Split = "test", **reading: Any
) -> Dataset:
    """A dataset with the split that the model's run made."""
    if not isinstance(data, Dataset):
        data = _read(Path(data), card, reading | {"holdout": card.holdout and not card.split})
    if card.split:
        data = for_scoring(data, card.split, card.holdout, unseen)
    elif data.own_split:
        data = as_version_1(data, card.holdout)
    else:
        say("These weights don't record their split, so they may have seen the scored images.")
    for note in data.notes:
        say(note)
    return data


def _read(path: Path, card: ModelCard, reading: dict[str, Any]) -> Dataset:
    if card.named_splits and not reading.get("splits"):
        try:
            return _read(path, card, reading | {"splits": card.named_splits})
        except UnknownPartError:
            pass  # so it is another dataset than the run's
    return read_dataset(path, **reading)


def default_split(data: Dataset) -> Split:
    for split in ("test", "val"):
        if any(part.split == split for sample in data.samples for part in sample.parts):
            return split
    raise InputError(
        f"{data.path} has no test or val images: all count as training images, or show the same "
        "ground as one. Name some with --splits test=NAME, or ask for --split train"
    )
