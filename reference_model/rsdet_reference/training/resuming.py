"""Going on from a checkpoint of any format version."""

import json
from collections.abc import Iterator
from typing import Any

from rsdet_reference.console import say
from rsdet_reference.data import Dataset
from rsdet_reference.data.splits.migration import as_version_1, by_file_keys, by_names
from rsdet_reference.data.splits.seen_images import for_training, has_its_training_images
from rsdet_reference.errors import InputError
from rsdet_reference.training.optimizer import parameter_groups
from rsdet_reference.training.run_folder import FORMAT_VERSION, RunFolder
from rsdet_reference.training.settings import PathLike, Settings, fingerprint
from rsdet_reference.training.trainer import Trainer

Checkpoint = dict[str, Any]


def resumed_dataset(
    path: PathLike, settings: Settings, saved: Checkpoint, folder: RunFolder
) -> Dataset:
    """The dataset with the run's own split, provided that its training labels are the same."""
    oriented, card, likeliest = saved["card"]["config"].get("oriented"), saved["card"], None
    for data in _possible_splits(path, settings, saved, folder):
        if saved["data"] == fingerprint(data, oriented):
            return data
        likeliest = likeliest or data
    # Earlier releases read some labels in another way, so only images and classes can be compared.
    if likeliest and 1 < saved["format_version"] < FORMAT_VERSION:
        same_classes = likeliest.class_names == card["class_names"]
        if same_classes and has_its_training_images(likeliest, card["split"]):
            say("The labels now read otherwise than when this run began. It goes on with today's.")
            return likeliest
    raise InputError(
        f"{path} has other images or labels than this run was trained on; "
        "give the same dataset, or start a new run with this one's weights as --init"
    )


def _possible_splits(
    path: PathLike, settings: Settings, saved: Checkpoint, folder: RunFolder
) -> Iterator[Dataset]:
    memory = saved["card"].get("split")
    if not memory:
        yield as_version_1(settings.read(path, label_size="real"), settings.holdout)
    elif "inherited" in memory:
        yield for_training(settings.read(path), memory)
    else:  # version 2
        data = settings.read(path, splits="none", label_size="real")
        if folder.split.exists():
            yield by_names(data, json.loads(folder.split.read_bytes()))
        yield by_file_keys(data, memory)


def restore(trainer: Trainer, saved: Checkpoint) -> None:
    state = saved["trainer"]
    if saved["format_version"] < 3:
        state = state | {"optimizer": _regrouped(state["optimizer"], trainer)}
    trainer.load_state_dict(state)


def _regrouped(saved: dict[str, Any], trainer: Trainer) -> dict[str, Any]:
    """Before version 3, Muon also had wide class layers. These start anew in AdamW."""

    def parameters(**options: Any) -> list[list[Any]]:
        return [g["params"] for g in parameter_groups(trainer.model, trainer.recipe, **options)]

    old, new = parameters(class_layers=()), parameters()
    numbers = {p: n for n, p in enumerate(p for group in new for p in group)}
    moved = set(old[-1]) - set(new[-1])
    states = {
        numbers[p]: saved["state"][n]
        for n, p in enumerate(p for group in old for p in group)
        if n in saved["state"] and p not in moved
    }
    pairs = zip(saved["param_groups"], new, strict=True)
    return {
        "state": states,
        "param_groups": [g | {"params": [*map(numbers.get, own)]} for g, own in pairs],
    }
