"""The files of a training run."""

import csv
import json
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rsdet_reference.config.run_options import as_toml
from rsdet_reference.console import say
from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.sample import SPLITS
from rsdet_reference.errors import InputError
from rsdet_reference.files import (
    any_failure_as_os_error,
    make_way,
    out_folder,
    replacing,
    save_figure,
    writing,
)
from rsdet_reference.inference.exported import export_files
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.weights import WEIGHTS_NAME, ModelCard, check_version, save_weights
from rsdet_reference.training.curves import History, plot_curves

FORMAT_VERSION = 4
_OPTIONS_HEADER = b"# rsdet train DATA --config THIS_FILE repeats this run.\n"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.weights = self.path / WEIGHTS_NAME
        self.checkpoint = self.path / "checkpoint.pt"
        self.metrics = self.path / "metrics.csv"
        self.curves = self.path / "curves.png"
        self.split = self.path / "split.json"
        self.options = self.path / "run.toml"
        self.result = self.path / "result.json"  # in an ablation
        self.logs = self.path / "tensorboard"
        graphs = export_files(self.path)
        self._exports = [*graphs, *(g.with_suffix(".bin") for g in graphs if g.suffix == ".xml")]
        self._files = (self.checkpoint, self.weights, self.metrics, self.curves, self.split)

    @classmethod
    def start(cls, path: str | os.PathLike[str] | None) -> "RunFolder":
        """A folder for a new run. An earlier run in it stays whole until the first save."""
        return cls(out_folder(path, "runs/train"))

    def is_used(self) -> bool:
        return any(file.exists() for file in (*self._files, *self._exports))

    def refuse_if_used(self) -> None:
        if self.is_used():
            raise InputError(
                f"{self.path} holds an earlier run; go on with --resume, "
                "replace it with --overwrite, or choose another --out"
            )

    def save(self, state: dict[str, Any], best: tuple[DetectionModel, ModelCard] | None) -> None:
        """Neither file takes the place of its older version until both are written."""
        with replacing(self.checkpoint) as partial:
            with any_failure_as_os_error(self.checkpoint):
                torch.save({"format_version": FORMAT_VERSION, **state}, partial)
            if best:
                save_weights(self.weights, *best)

    def clear_earlier_run(self) -> None:
        """What was made from weights that have just been replaced."""
        is_a_runs = self.options.exists() and self.options.read_bytes().startswith(_OPTIONS_HEADER)
        make_way(
            [*self._exports, self.metrics, self.curves, self.split, *[self.options] * is_a_runs]
        )
        for file in (*self._exports, *self.logs.glob("events.out.tfevents.*")):
            file.unlink(missing_ok=True)

    def load_checkpoint(self) -> dict[str, Any]:
        if not self.checkpoint.is_file():
            raise InputError(f"{self.checkpoint} does not exist, so there is nothing to resume")
        try:
            state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            version = state["format_version"]
        except (EOFError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
            raise InputError(
                f"{self.checkpoint} is damaged, or not from rsdet train; "
                f"start a new run with --init {self.weights}"
            ) from error
        check_version(self.checkpoint, version, FORMAT_VERSION)
        return state

    def is_finished(self) -> bool:
        saved = self.load_checkpoint()
        return saved["trainer"]["steps"] >= saved["total_steps"]

    def keep_last_weights(self) -> None:
        """In place of those of the best epoch."""
        saved = self.load_checkpoint()
        model = (card := ModelCard.from_saved(saved["card"])).build()
        model.load_state_dict(saved["trainer"]["average"])
        save_weights(self.weights, model, card)

    def save_split(self, data: Dataset) -> None:
        """For people and other tools. The weights hold the split too, as hashes."""
        names = {str(split): list(map(data.name_of, data.split(split))) for split in SPLITS}
        with _unless_held_open(self.split), writing(self.split) as partial:
            partial.write_text(json.dumps({"format_version": 1, **names}, indent=1))

    def save_options(self, options: dict[str, Any]) -> None:
        with _unless_held_open(self.options), writing(self.options) as partial:
            partial.write_bytes(_OPTIONS_HEADER + as_toml(options).encode(errors="replace"))

    def save_history(self, history: History) -> None:
        columns = dict.fromkeys(column for row in history for column in row)
        with (
            _unless_held_open(self.metrics),
            writing(self.metrics) as partial,
            partial.open("w", newline="") as file,
        ):
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows({k: f"{value:.6g}" for k, value in row.items()} for row in history)

    def save_curves(self, history: History) -> None:
        with _unless_held_open(self.curves):
            save_figure(plot_curves(history), self.curves, dpi=110)


@contextmanager
def _unless_held_open(path: Path) -> Iterator[None]:
    """On Windows a spreadsheet locks the file that it shows. The checkpoint has all the same."""
    try:
        yield
    except PermissionError:
        say(f"{path} is in use. Once it is closed, the next save or --resume brings it up to date.")
