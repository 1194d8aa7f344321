"""One run of an ablation. Several commands may share a folder, and each takes what is free."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from rsdet_blocks.cost import count
from rsdet_reference.ablation.statistics import Row, scores_of
from rsdet_reference.config.run_options import RunOptions
from rsdet_reference.data import Dataset
from rsdet_reference.evaluation.evaluate import find_candidates
from rsdet_reference.evaluation.matching import compare
from rsdet_reference.files import write_json
from rsdet_reference.inference import Detector
from rsdet_reference.training import train
from rsdet_reference.training.run_folder import RunFolder

# A branch has a fifth of its model's steps, half of its rate, and other batches than it has seen.
_SHORTER, _SLOWER, _OTHER_SEEDS = 5, 2, 10**6
_AVERAGED_SHARE = 0.25  # of a branch's steps; more than in training, to lessen the noise
_SHARED = "shared"


@dataclass(frozen=True)
class Runs:
    out: Path
    data: str | os.PathLike[str]
    dataset: Dataset
    options: RunOptions
    settings: Row  # that all the runs share
    trusted: list[str]

    def folder(self, variant: str, seed: int) -> RunFolder:
        return RunFolder(folder_of(self.out, variant) / f"seed-{seed}")

    def result(self, variant: str, seed: int) -> Row:
        file = self.folder(variant, seed).result
        return json.loads(file.read_text()) if file.exists() else {}

    def complete(self, variant: str, seed: int, choices: Row, wait: bool = False) -> bool:
        """Train and score it, unless another command has it. False if the time ran out first."""
        (folder := self.folder(variant, seed)).path.mkdir(parents=True, exist_ok=True)
        try:
            turn = FileLock(folder.path / ".turn").acquire(timeout=-1 if wait else 0)
        except Timeout:
            return True
        with turn:
            if folder.result.exists():
                return True
            choices = choices | {"seed": seed, "ema_share": self.settings["ema_share"]}
            if self.settings["branch"] and variant != _SHARED:
                limit = {"stop_after_minutes": choices["stop_after_minutes"]}
                if not self.complete(_SHARED, seed, limit, wait=True):
                    return False
                choices |= self._branching(seed)
            resume = folder.checkpoint.exists()
            train(
                self.data,
                folder.path,
                options=self.options,
                resume=resume,
                overwrite=not resume,
                **choices,
            )
            if is_finished := folder.is_finished():
                self._score(folder)
            return is_finished

    def load(self, folder: RunFolder, views: int = 1) -> Detector:
        machine = self.options.machine
        return Detector.load(
            folder.weights,
            trust=self.trusted,
            views=views,
            device=machine.device,
            precision=machine.precision,
        )

    def _branching(self, seed: int) -> Row:
        steps = max(1, self.result(_SHARED, seed)["steps"] // _SHORTER)
        return {
            "init": self.folder(_SHARED, seed).weights,
            "steps": steps,
            # Without the ramp that ema_share has, since there are no random weights to forget.
            "ema": self.settings["ema"] or (1 - 1 / max(1, _AVERAGED_SHARE * steps), 1),
            "lr": self.settings["lr"] / _SLOWER,
            "seed": seed + _OTHER_SEEDS,
        }

    def _score(self, folder: RunFolder) -> None:
        if self.settings["weights"] == "last":  # validation images chose the best epoch's
            folder.keep_last_weights()
        detector, samples = (
            self.load(folder, self.settings["views"]),
            self.dataset.split(self.settings["split"]),
        )
        found, card = find_candidates(detector, self.dataset, samples), detector.card
        cost = count(card.build(), torch.zeros(1, card.bands.channels, card.size, card.size))
        result = scores_of(compare(samples, found, len(self.dataset.class_names)))
        result |= {"parameters": cost.parameters, "gflops": cost.flops / 1e9}
        write_json(folder.result, result | {"steps": folder.load_checkpoint()["total_steps"]})
        folder.checkpoint.unlink()  # three times the weights, and of no more use


def folder_of(out: Path, variant: str) -> Path:
    return out / variant.replace(":", ".")
