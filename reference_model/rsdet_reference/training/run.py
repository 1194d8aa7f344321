"""A training run, from the options to the saved weights."""

import os
import time
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from rsdet_reference.config import Precision
from rsdet_reference.console import progress_bar, say
from rsdet_reference.data import Dataset, read_dataset
from rsdet_reference.data.loader import Batches
from rsdet_reference.data.splits import restore_split
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.evaluation import average_precisions
from rsdet_reference.inference import Detector
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.weights import ModelCard, save_weights
from rsdet_reference.training.curves import History
from rsdet_reference.training.fabric import make_fabric
from rsdet_reference.training.run_folder import RunFolder
from rsdet_reference.training.settings import Settings, fingerprint, given
from rsdet_reference.training.starting import new_model
from rsdet_reference.training.trainer import Trainer


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    stop_after: int | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    workers: int | None = None,
    **options: Any,
) -> Path:
    """Train a detector as `rsdet train` does, and return the path of its weights.

    `options` are the fields of `TrainOptions` and `ModelOptions`, such as `model="rtdetr-r18"`,
    `epochs=10` or `fcm=False`.
    """
    require_at_least(1, stop_after=stop_after)
    require_at_least(0, workers=workers)
    if resume and (overwrite or not out):
        raise InputError("--resume needs the run's folder as --out, and no --overwrite")
    fabric = make_fabric(pick_device(device), precision)
    options = given(options)
    saved = RunFolder(out).load_checkpoint() if resume and out else None
    if saved:
        settings = Settings.from_saved(saved["settings"], options)
    else:
        settings = Settings.from_options(options)
        if out is not None and not overwrite:
            RunFolder(out).refuse_if_used()

    holdout = settings.holdout and not (saved and saved["card"].get("split"))
    dataset = read_dataset(
        data, format=settings.format, holdout=holdout, negatives=settings.negatives
    )
    for note in dataset.notes:
        say(note)
    if saved:
        dataset = restore_split(dataset, saved["card"].get("split", {}))
    model, card = _resumed_model(saved, dataset) if saved else new_model(settings, dataset)
    if workers is None:  # on a CPU the model needs the cores more
        workers = 0 if fabric.device.type == "cpu" else min(8, (os.cpu_count() or 1) - 1)
    batches = Batches(
        dataset.split("train"), settings.recipe, workers, card.bands, card.training_tile
    )
    trainer = Trainer(fabric, model, settings.recipe, len(batches))
    if saved:
        trainer.load_state_dict(saved["trainer"])

    folder = RunFolder(out) if saved and out else RunFolder.start(out)
    history = saved["history"] if saved else []
    _Run(folder, settings, dataset, card, batches, trainer, history).go_on(stop_after)
    return folder.weights


def _resumed_model(saved: dict[str, Any], dataset: Dataset) -> tuple[DetectionModel, ModelCard]:
    if saved["data"] != fingerprint(dataset):
        raise InputError(
            f"{dataset.path} has other images or labels than this run was trained on; "
            "give the same dataset, or start a new run with this one's weights as --init"
        )
    card = ModelCard.from_saved(saved["card"])
    return card.build(), card


@dataclass
class _Run:
    folder: RunFolder
    settings: Settings
    dataset: Dataset
    card: ModelCard
    batches: Batches
    trainer: Trainer
    history: History

    def go_on(self, stop_after: int | None) -> None:
        recipe, done = self.settings.recipe, len(self.history)
        last = min(recipe.epochs, done + (stop_after or recipe.epochs))
        if done >= last:
            say(f"{self.folder.path} has done {done} epochs already; raise --epochs to go on.")
            return
        say(
            f"Training {self.settings.model} on {len(self.dataset.split('train'))} images at "
            f"{recipe.size} px, on {self.trainer.fabric.device}, with the "
            f"{self.settings.recipe_name} recipe, into {self.folder.path}"
        )
        for epoch in range(done, last):
            started = time.perf_counter()
            row = {"epoch": epoch + 1, **self._train_epoch(epoch, last), **self._validate()}
            row["seconds"] = time.perf_counter() - started
            self.history.append(row)
            self._save()
            shown = [f"{k} {row[k]:.3f}" for k in ("loss", "val_AP50", "val_AP") if k in row]
            shown += [f"{row['skipped']} steps skipped"] if row["skipped"] else []
            say(f"epoch {epoch + 1}/{recipe.epochs}  {'  '.join(shown)}  {row['seconds']:.0f} s")

    def _train_epoch(self, epoch: int, last: int) -> dict[str, float]:
        losses = []
        with progress_bar() as bar:
            # The bar spans the whole run, and so does its estimate of the time left.
            steps, title = len(self.batches), f"epoch {epoch + 1}/{self.settings.recipe.epochs}"
            task = bar.add_task(title, total=last * steps, completed=epoch * steps)
            for images, objects in self.batches.of_epoch(epoch):
                if step_losses := self.trainer.step(images, objects):
                    losses.append(step_losses)
                    bar.update(task, description=f"{title}  loss {sum(step_losses.values()):5.2f}")
                bar.advance(task)
        names = losses[0] if losses else ()
        means = {f"loss_{name}": fmean(step[name] for step in losses) for name in names}
        total = {"loss": sum(means.values())} if means else {}
        return {**total, **means, "lr": self.trainer.lr, "skipped": steps - len(losses)}

    def _validate(self) -> dict[str, float]:
        if not self.dataset.split("val"):
            return {}
        detector = Detector(self.trainer.average.model, self.card)
        scores = average_precisions(detector, self.dataset, self.dataset.split("val"))
        return {
            f"val_{name}": score for name in ("AP", "AP50") if (score := scores[name]) is not None
        }

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.dataset)

    def _save(self) -> None:
        if len(self.history) == 1:  # an earlier run's must never lie beside this run's weights
            self.folder.checkpoint.unlink(missing_ok=True)
            self.folder.save_split(self.dataset)
        # Without validation images every epoch ties, and the latest wins.
        scores = [row.get("val_AP", 0) for row in self.history]
        if scores[-1] == max(scores):
            save_weights(self.folder.weights, self.trainer.average.model, self.card)
        self.folder.save_checkpoint(
            {
                "settings": asdict(self.settings),
                "card": asdict(self.card),
                "data": self._fingerprint,
                "history": self.history,
                "trainer": self.trainer.state_dict(),
            }
        )
        self.folder.save_history(self.history)
