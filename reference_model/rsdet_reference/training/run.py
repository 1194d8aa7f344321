"""A training run, from the options to the loop."""

import os
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning_fabric import Fabric

from rsdet_reference.config import MachineOptions, take_options
from rsdet_reference.console import say
from rsdet_reference.data import Dataset, read_dataset
from rsdet_reference.data.loader import Batches
from rsdet_reference.data.splits import restore_split
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.imagery import RGB
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.training.clock import Clock
from rsdet_reference.training.fabric import launch, make_fabric
from rsdet_reference.training.loop import Loop
from rsdet_reference.training.run_folder import RunFolder
from rsdet_reference.training.settings import Settings, fingerprint, given
from rsdet_reference.training.starting import new_model
from rsdet_reference.training.trainer import Trainer

PathLike = str | os.PathLike[str]


def train(
    data: PathLike,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    stop_after: int | None = None,
    **options: Any,
) -> Path:
    """Train a detector as `rsdet train` does, and return the path of its weights.

    `options` are the fields of `TrainOptions`, `ModelOptions` and `MachineOptions`, such as
    `model="rtdetr-r18"`, `epochs=10`, `fcm=False` or `devices=2`.
    """
    clock, options = Clock(), given(options)
    machine = take_options(options, MachineOptions)
    require_at_least(1, stop_after=stop_after)
    if resume and (overwrite or not out):
        raise InputError("--resume needs the run's folder as --out, and no --overwrite")
    if machine.tensorboard and find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs TensorBoard: run pip install tensorboard")
    if not resume:
        Settings.from_options(options)  # a mistake should not wait for other processes
    if out is not None and not (resume or overwrite):
        RunFolder(out).refuse_if_used()

    job = partial(_train, data, out, resume, options, machine, clock, stop_after)
    return launch(make_fabric(pick_device(machine.device), machine.precision, machine.devices), job)


def _train(
    data: PathLike,
    out: PathLike | None,
    resume: bool,
    options: dict[str, Any],
    machine: MachineOptions,
    clock: Clock,
    stop_after: int | None,
    fabric: Fabric,
) -> Path:
    """What each process does."""
    saved = RunFolder(out).load_checkpoint() if resume and out else None
    settings = (
        Settings.from_saved(saved["settings"], options) if saved else Settings.from_options(options)
    )
    recipe, ranks = settings.recipe, fabric.world_size
    if recipe.batch % ranks:
        raise InputError(f"--batch is for all {ranks} devices together, so must divide by {ranks}")
    dataset = _read(data, settings, saved["card"].get("split", {}) if saved else {})
    model, card = _resumed_model(saved, dataset) if saved else new_model(settings, dataset)

    if (workers := machine.workers) is None:  # on a CPU the model needs the cores more
        spare = (os.cpu_count() or 1) // ranks - 1
        workers = 0 if fabric.device.type == "cpu" else max(0, min(8, spare))
    share = fabric.global_rank, ranks
    batches = Batches(
        dataset.split("train"), recipe, workers, card.bands, card.training_tile, share
    )
    if settings.init == "none" or card.bands != RGB:  # the early layers have much to learn then
        recipe = replace(recipe, freeze_early=False)
    trainer = Trainer(fabric, model, recipe, len(batches))
    if saved:
        trainer.load_state_dict(saved["trainer"])
        if settings == Settings.from_saved(saved["settings"], {}):  # its length is the same
            trainer.total_steps = saved.get("total_steps", trainer.total_steps)

    folder = fabric.broadcast(RunFolder.start(out) if fabric.is_global_zero else RunFolder(""))
    history = saved["history"] if saved else []
    Loop(folder, settings, dataset, card, batches, trainer, history, clock, machine).go_on(
        stop_after
    )
    return folder.weights


def _read(data: PathLike, settings: Settings, split: dict[str, list[str]]) -> Dataset:
    holdout = settings.holdout and not split
    dataset = read_dataset(
        data, format=settings.format, holdout=holdout, negatives=settings.negatives
    )
    for note in dataset.notes:
        say(note)
    return restore_split(dataset, split)


def _resumed_model(saved: dict[str, Any], dataset: Dataset) -> tuple[DetectionModel, ModelCard]:
    if saved["data"] != fingerprint(dataset):
        raise InputError(
            f"{dataset.path} has other images or labels than this run was trained on; "
            "give the same dataset, or start a new run with this one's weights as --init"
        )
    card = ModelCard.from_saved(saved["card"])
    return card.build(), card
