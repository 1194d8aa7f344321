"""A training run, from the options to the loop."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning_fabric import Fabric

from rsdet_reference.config import MachineOptions
from rsdet_reference.config.run_options import RunOptions, run_options
from rsdet_reference.console import say
from rsdet_reference.data import Dataset
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.devices import keep_freed_memory, pick_device, usable_cpus
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.files import claimed
from rsdet_reference.imagery import RGB
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.own_blocks import modules_of, require_trust
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.training.auto_config import auto_config
from rsdet_reference.training.clock import Clock
from rsdet_reference.training.fabric import launch, make_fabric
from rsdet_reference.training.loop import Loop
from rsdet_reference.training.resuming import restore, resumed_dataset
from rsdet_reference.training.run_folder import RunFolder
from rsdet_reference.training.settings import PathLike, Settings
from rsdet_reference.training.starting import new_model, training_dataset
from rsdet_reference.training.trainer import Trainer


def train(
    data: PathLike,
    out: PathLike | None = None,
    options: RunOptions | None = None,
    *,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    stop_after: int | None = None,
    **named: Any,
) -> Path:
    """Train a detector as `rsdet train` does, and return the path of its weights.

    Options are named as the command's flags are, such as `model="rtdetr-r18"`, `epochs=10`,
    `weight_decay=0.05`, `fcm=False` or `devices=2`. They may also come together as a `RunOptions`,
    or from the TOML file `config`, over which the others win.
    """
    clock, options = Clock(), run_options(options, config, **named)
    machine = options.machine
    require_at_least(1, stop_after=stop_after)
    if resume and (overwrite or not out):
        raise InputError("--resume needs the run's folder as --out, and no --overwrite")
    if machine.tensorboard and find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs TensorBoard: run pip install tensorboard")
    if not resume:
        Settings.from_options(options)  # a mistake should not wait for other processes
    if out is not None and not (resume or overwrite):
        RunFolder(out).refuse_if_used()

    job = _Job(data, out, resume, overwrite, options, clock, stop_after).run
    return launch(make_fabric(pick_device(machine.device), machine.precision, machine.devices), job)


@dataclass(frozen=True)
class _Job:
    """What each process does."""

    data: PathLike
    out: PathLike | None
    resume: bool
    overwrite: bool
    options: RunOptions
    clock: Clock
    stop_after: int | None

    def run(self, fabric: Fabric) -> Path:
        if fabric.device.type == "cpu":
            keep_freed_memory()
        with ExitStack() as claim:
            loop = (self._resumed if self.resume else self._started)(fabric, claim)
            loop.fit(self.stop_after)
        return loop.folder.weights

    def _started(self, fabric: Fabric, claim: ExitStack) -> Loop:
        settings = _checked(Settings.from_options(self.options), fabric)
        dataset = _described(training_dataset(self.data, settings), settings)
        settings = auto_config(settings, self.options, dataset)
        model, card = new_model(settings, dataset, self._trusted)
        parts, folder = _set_up(fabric, self.options.machine, settings, dataset, model, card), None
        if fabric.is_global_zero:  # only now, so that a mistake leaves no folder behind
            claim.enter_context(claimed((folder := RunFolder.start(self.out)).path))
            if not self.overwrite:
                folder.refuse_if_used()
        shared: Any = fabric.broadcast(folder)
        return Loop(shared, settings, dataset, card, *parts, [], self.clock, self.options.machine)

    def _resumed(self, fabric: Fabric, claim: ExitStack) -> Loop:
        folder = RunFolder(self.out or "")
        if fabric.is_global_zero and folder.path.is_dir():
            claim.enter_context(claimed(folder.path))
        started = Settings.from_saved((saved := folder.load_checkpoint())["settings"])
        settings = _checked(started.resumed(self.options), fabric)
        require_trust(saved["card"]["config"], self._trusted, folder.checkpoint)
        dataset = _described(resumed_dataset(self.data, settings, saved, folder), settings)
        card = ModelCard.from_saved(saved["card"])
        batches, trainer = _set_up(
            fabric, self.options.machine, settings, dataset, card.build(), card
        )
        restore(trainer, saved)
        if settings.recipe == started.recipe:  # its length is the same
            trainer.total_steps = saved.get("total_steps", trainer.total_steps)
        history = saved["history"]
        return Loop(
            folder,
            settings,
            dataset,
            card,
            batches,
            trainer,
            history,
            self.clock,
            self.options.machine,
        )

    @property
    def _trusted(self) -> list[str]:
        """A block that this command names is trusted, unlike one that only a file names."""
        return [*(self.options.machine.trust or ()), *modules_of(self.options.model_changes)]


def _checked(settings: Settings, fabric: Fabric) -> Settings:
    if settings.recipe.batch % (ranks := fabric.world_size):
        raise InputError(f"--batch is for all {ranks} devices together, so must divide by {ranks}")
    return settings


def _described(dataset: Dataset, settings: Settings) -> Dataset:
    for note in dataset.notes:
        say(note)
    if settings.holdout and not dataset.split("val"):
        say("--holdout found too few unrelated images that the weights have not seen.")
    return dataset


def _set_up(
    fabric: Fabric,
    machine: MachineOptions,
    settings: Settings,
    dataset: Dataset,
    model: DetectionModel,
    card: ModelCard,
) -> tuple[Batches, Trainer]:
    recipe, share = settings.recipe, (fabric.global_rank, fabric.world_size)
    if (workers := machine.workers) is None:  # on a CPU the model needs the cores more
        spare = usable_cpus() // fabric.world_size - 1
        workers = 0 if fabric.device.type == "cpu" else max(0, min(8, spare))
    samples = dataset.split("train")
    if card.config.get("oriented"):
        samples = [sample.as_oriented() for sample in samples]
    batches = Batches(samples, recipe, workers, card.bands, card.scale, share, model.most_objects)
    if settings.init == "none" or card.bands != RGB:  # the early layers have much to learn then
        recipe = replace(recipe, freeze_early=False)
    return batches, Trainer(fabric, model, recipe, len(batches))
