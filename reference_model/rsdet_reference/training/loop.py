"""The epochs of a run: train, score, save."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
import torch.distributed as dist
from lightning_fabric.loggers import TensorBoardLogger

from rsdet_reference.config import DetectorOptions, MachineOptions
from rsdet_reference.console import progress_bar, say
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.data.loading.batches import Batch, Batches
from rsdet_reference.data.loading.tiles import inputs_in_a_scan
from rsdet_reference.evaluation.coco_metrics import coco_metrics
from rsdet_reference.evaluation.evaluate import find_candidates
from rsdet_reference.evaluation.matching import compare
from rsdet_reference.evaluation.threshold import with_thresholds, with_thresholds_on
from rsdet_reference.inference import Detector
from rsdet_reference.inference.crowds import is_crowd
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.training.clock import Clock
from rsdet_reference.training.curves import History
from rsdet_reference.training.run_folder import RunFolder
from rsdet_reference.training.settings import Settings, fingerprint
from rsdet_reference.training.signals import deferred_signals
from rsdet_reference.training.trainer import Trainer

# On a few images, saving takes as long as an epoch. On many, an epoch takes hours.
_LEAST_SECONDS_BETWEEN_SAVES, _MOST_SECONDS_BETWEEN_SAVES = 30, 180
_STEPS_FOR_A_FORECAST = 30
# Without validation images, thresholds are chosen on about an input for every five steps.
_INPUTS_ON_THE_WAY, _INPUTS_AT_THE_END = 20, (100, 400)


@dataclass
class Loop:
    folder: RunFolder
    settings: Settings
    dataset: Dataset
    card: ModelCard
    batches: Batches
    trainer: Trainer
    history: History
    clock: Clock
    machine: MachineOptions

    def __post_init__(self) -> None:
        self.fabric, self.recipe = self.trainer.fabric, self.settings.recipe
        self.clock.earlier = sum(row["seconds"] for row in self.history)
        self._saved = self._due = 0.0  # on the clock
        self._is_new = not self.history
        self._signals: list[int] = []

    def fit(self, most_epochs: int | None) -> None:
        """Until the run is complete, or has reached a limit that was set for this call."""
        if self.history and self.fabric.is_global_zero:  # they may be behind the checkpoint
            self._save_reports(self.history, plot=True)
        if self.trainer.finished:
            done = f"{self.folder.path} has done {self._epochs_done:.3g} epochs already"
            limit = "epochs" if self.trainer.steps >= self.trainer.most_steps else "minutes"
            limit = "steps" if self.trainer.steps == self.recipe.steps else limit
            say(f"{done}; raise --{limit} to go on.")
            return
        say(
            f"Training {self.settings.model} on {len(self.dataset.split('train'))} images at "
            f"{self.recipe.size} px, on {self.fabric.world_size} × {self.fabric.device.type}, with "
            f"the {self.settings.recipe_name} recipe, into {self.folder.path}"
        )
        with deferred_signals() as self._signals:
            self._epochs(len(self.history) + (most_epochs or math.inf))
            self.fabric.barrier()  # a process that ended now would take the saving one along

    def _epochs(self, last: float) -> None:
        stop = False
        while not stop:
            row, trained = self._train_epoch(), self.clock.elapsed
            # After the last step the run is closed as usual, since no --resume would score it.
            if self._is_interrupted() and not self.trainer.finished:
                return self._save_on_interruption(row)
            if self.trainer.finished or self._epochs_done.is_integer():
                row |= self._validate()
            self.history.append(row | {"seconds": self.clock.lap()})
            stop = self.trainer.finished or len(self.history) >= last or self._time_is_up()
            due = stop or self.clock.elapsed >= self._due
            if self.fabric.is_global_zero:
                if due or ("val_AP" in row and _ends_best(self.history)):
                    if "val_AP" not in row and _ends_best(self.history):
                        self._choose_thresholds(stop)
                    self._save(self.history, plot=due)
                self._report(self.history[-1])
            if due:
                self.clock.closing = self.clock.elapsed - trained
                self._due = self.clock.elapsed + _LEAST_SECONDS_BETWEEN_SAVES
        if not self.trainer.finished:
            say("Stopped as asked. --resume goes on from here.")

    def _is_interrupted(self) -> bool:
        return self.fabric.broadcast(bool(self._signals))

    def _save_on_interruption(self, row: dict[str, float]) -> None:
        if self._would_replace_a_run():  # whoever stops an --overwrite so soon wants it kept
            say("Interrupted before the first save, so the earlier run stays.")
        elif self.fabric.is_global_zero:
            self._save_mid_epoch(row)
            say(f"Interrupted, and saved after step {self.trainer.steps}. --resume goes on.")

    @property
    def _epochs_done(self) -> float:
        return self.trainer.steps / len(self.batches)

    def _title(self, epoch: float) -> str:
        return f"epoch {round(epoch, 2):g}" + (
            f"/{self.recipe.epochs}" if self.recipe.epochs else ""
        )

    def _time_is_up(self) -> bool:
        if (minutes := self.machine.stop_after_minutes) is None:
            return False
        next_end = self.clock.elapsed + self.clock.pace + self.clock.closing
        return self.fabric.broadcast(next_end > 60 * minutes)

    def _train_epoch(self) -> dict[str, float]:
        """What is left of the epoch, or as much of it as time allows."""
        epoch, done = divmod(self.trainer.steps, len(self.batches))
        losses: list[dict[str, float]] = []
        skipped, title = 0, self._title(epoch + 1)
        with progress_bar() as bar:
            # The bar spans the whole run, and so does its estimate of the time left.
            task = bar.add_task(title, total=None, completed=self.trainer.steps)
            for images, objects in self._batches_of(epoch, done):
                if step_losses := self.trainer.step(images, objects):
                    losses.append(step_losses)
                    recent = fmean(sum(own.values()) for own in losses[-_STEPS_FOR_A_FORECAST:])
                    bar.update(task, description=f"{title}  loss {recent:5.2f}")
                skipped += step_losses is None
                self._keep_to_the_budget()
                if self.clock.steps == _STEPS_FOR_A_FORECAST:
                    self._forecast()
                bar.update(task, completed=self.trainer.steps, total=self.trainer.known_steps)
                if self.trainer.finished or self._time_is_up() or self._is_interrupted():
                    break
                overdue = self.clock.elapsed >= self._saved + _MOST_SECONDS_BETWEEN_SAVES
                if overdue and self.fabric.is_global_zero and not self._epochs_done.is_integer():
                    self._save_mid_epoch(self._row(losses, skipped))
        return self._row(losses, skipped)

    def _batches_of(self, epoch: int, done: int) -> Iterator[Batch]:
        try:
            yield from self.batches.of_epoch(epoch, done)
        except RuntimeError:
            if not self._signals:  # which also ended the loader's workers
                raise

    def _row(self, losses: list[dict[str, float]], skipped: int) -> dict[str, float]:
        names = losses[0] if losses else ()
        means = {f"loss_{name}": fmean(step[name] for step in losses) for name in names}
        total = {"loss": sum(means.values())} if means else {}
        rest = {"lr": self.trainer.lr, "skipped": skipped}
        return {"epoch": self._epochs_done, **total, **means, **rest}

    def _forecast(self) -> None:
        minutes = (self.trainer.total_steps - self.trainer.steps) * self.clock.pace / 60
        if minutes >= 1:
            epochs = self.trainer.total_steps / len(self.batches)
            sooner = "" if self.recipe.minutes else " --minutes fits a run into another time."
            say(f"At this pace, {epochs:.3g} epochs take {minutes:.0f} more minutes.{sooner}")

    def _keep_to_the_budget(self) -> None:
        self.clock.step()
        if self.recipe.minutes:
            # Until scoring has been timed, an input counts a third as much as in training.
            crops = (self.recipe.size / (self.recipe.crop or self.recipe.size)) ** 2
            scoring = self._unmeasured_inputs * crops / self.recipe.batch / 3
            left = self.fabric.broadcast(self.clock.steps_left(self.recipe.minutes, scoring))
            if left is not None:
                self.trainer.end_after(left)

    @property
    def _unmeasured_inputs(self) -> float:
        """Those that the run's end will score, beyond what the last epoch's end did."""
        if self._validation_inputs:
            return 0 if self.clock.closing else self._validation_inputs
        last = min(self._last_inputs, len(self.batches) * self.recipe.batch)
        return max(0, last - _INPUTS_ON_THE_WAY * bool(self.clock.closing))

    @property
    def _last_inputs(self) -> int:
        return int(np.clip(self.trainer.steps // 5, *_INPUTS_AT_THE_END))

    @cached_property
    def _validation_inputs(self) -> int:
        return sum(
            inputs_in_a_scan(sample, self.card.scale) for sample in self.dataset.split("val")
        )

    def _validate(self) -> dict[str, float]:
        """Each process takes its own images, and all get the result."""
        if not (samples := self.dataset.split("val")):
            return {}
        rank, ranks = self.fabric.global_rank, self.fabric.world_size
        model = self.trainer.average.model
        for buffer in model.buffers() if ranks > 1 else ():  # the statistics that will be saved
            dist.broadcast(buffer, 0)
        shares = [find_candidates(self._detector(samples), self.dataset, samples[rank::ranks])]
        if ranks > 1:
            dist.all_gather_object(shares := shares * ranks, shares[0])
        found = [shares[index % ranks][index // ranks] for index in range(len(samples))]
        compared = compare(samples, found, len(self.dataset.class_names))
        scores, self.card = coco_metrics(compared).summary, with_thresholds(self.card, compared)
        return {f"val_{k}": score for k in ("AP", "AP50") if (score := scores[k]) is not None}

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self.dataset, bool(self.card.config.get("oriented")))

    def _would_replace_a_run(self) -> bool:
        return self._is_new and self.folder.is_used()

    def _save_mid_epoch(self, row: dict[str, float]) -> None:
        self._save([*self.history, row | {"seconds": self.clock.since_lap}], plot=False)

    def _save(self, history: History, plot: bool) -> None:
        state = {
            "settings": asdict(self.settings),
            "card": asdict(self.card),
            "data": self._fingerprint,
            "history": history,
            "trainer": self.trainer.state_dict(),
            "total_steps": self.trainer.total_steps,
        }
        replaces = self._would_replace_a_run()
        best = (self.trainer.average.model, self.card) if _ends_best(history) else None
        self.folder.save(state, best)
        if replaces:
            self.folder.clear_earlier_run()
        if self._is_new:
            self.folder.save_split(self.dataset)
            self._is_new = False
        self._save_reports(history, plot)
        self._saved = self.clock.elapsed

    def _save_reports(self, history: History, plot: bool) -> None:
        self.folder.save_options(self.settings.as_options())
        self.folder.save_history(history)
        if plot:
            self.folder.save_curves(history)

    def _detector(self, samples: list[Sample]) -> Detector:
        options = DetectorOptions(precision=self.machine.precision)
        detector = Detector(self.trainer.average.model, self.card, options)
        # A young model may see a crowd everywhere, and then take a hundred looks at each image.
        most = max(len(sample.labels) for sample in samples)
        detector.network.looks_again = is_crowd(most, detector.model.config.queries)
        return detector

    def _choose_thresholds(self, last: bool) -> None:
        """Without validation images, on training images. Never on the test."""
        inputs = self._last_inputs if last else _INPUTS_ON_THE_WAY
        samples = self.dataset.split("train")
        self.card = with_thresholds_on(self._detector(samples), samples, inputs)

    @cached_property
    def _logger(self) -> TensorBoardLogger:
        return TensorBoardLogger(self.folder.path, self.folder.logs.name, version="")

    def _report(self, row: dict[str, float]) -> None:
        shown = [f"{k} {row[k]:.3f}" for k in ("loss", "val_AP50", "val_AP") if k in row]
        shown += [f"{row['skipped']} steps skipped"] if row["skipped"] else []
        say(f"{self._title(row['epoch'])}  {'  '.join(shown)}  {row['seconds']:.0f} s")
        if self.machine.tensorboard:
            self._logger.log_metrics(row, self.trainer.steps)
            self._logger.save()


def _ends_best(history: History) -> bool:
    """Without validation images every epoch ties, and the latest wins."""
    scores = [row.get("val_AP", -1) for row in history]
    return scores[-1] == max(scores)
