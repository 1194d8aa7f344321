"""Time budgets, on a clock that only training steps move: two seconds each."""

import pytest
from safetensors.torch import load_file

from rsdet_reference import train
from rsdet_reference.training import clock
from rsdet_reference.training.loop import Loop
from rsdet_reference.training.run_folder import RunFolder
from rsdet_reference.training.trainer import Trainer
from tests.helpers import assert_same_state
from tests.reference.datasets import TINY
from tests.reference.training.test_run import metrics


@pytest.fixture
def rates(monkeypatch):
    rates, step = [], Trainer.step

    def recorded(trainer, *batch):
        losses = step(trainer, *batch)
        rates.append(trainer.lr)
        return losses

    monkeypatch.setattr(Trainer, "step", recorded)
    monkeypatch.setattr(clock, "monotonic", lambda: 2.0 * len(rates))
    return rates


def test_the_whole_schedule_fits_the_budget_also_in_two_parts(coco, tmp_path, rates):
    train(coco, tmp_path, **TINY, minutes=0.6, lr=1e-3, stop_after_minutes=0.25)
    assert [row["epoch"] for row in metrics(tmp_path)] == [1, 2, 3, 3.5]
    train(coco, tmp_path, resume=True)
    assert 16 <= len(rates) <= 18
    assert max(rates) == pytest.approx(1e-3)
    assert rates[-1] < 0.2e-3
    steps = len(rates)
    train(coco, tmp_path, resume=True)
    assert len(rates) == steps


def test_a_stop_within_an_epoch_changes_nothing(coco, tmp_path, rates):
    options = TINY | {"epochs": 2, "holdout": True}
    train(coco, tmp_path / "parts", stop_after_minutes=0.03, **options)
    assert len(rates) == 1
    parts = train(coco, tmp_path / "parts", resume=True, device="cpu")
    assert_same_state(load_file(parts), load_file(train(coco, tmp_path / "whole", **options)))


def test_epochs_end_a_run_before_its_minutes(coco, tmp_path, rates):
    train(coco, tmp_path, **TINY, minutes=60, epochs=2)
    assert len(rates) == 4
    train(coco, tmp_path, resume=True, minutes=0.3)
    assert 7 <= len(rates) <= 9


def test_short_epochs_are_saved_now_and_then_and_at_their_best(coco, tmp_path, rates, monkeypatch):
    saved, scores = [], iter([0.2, 0.1, 0.3, *[0.1] * 8])
    monkeypatch.setattr(Loop, "_validate", lambda _: {"val_AP": next(scores)})
    monkeypatch.setattr(RunFolder, "save", lambda _, s, __: saved.append(len(s["history"])))
    train(coco, tmp_path, **TINY, epochs=11)  # of four seconds
    assert saved == [1, 3, 9, 11]


def test_a_slow_first_step_does_not_set_the_pace(coco, tmp_path, rates, monkeypatch):
    monkeypatch.setattr(clock, "monotonic", lambda: 2.0 * len(rates) + 30 * bool(rates))
    train(coco, tmp_path, **TINY, minutes=0.8, holdout=True)
    assert 7 <= len(rates) <= 9
