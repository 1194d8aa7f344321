"""Time budgets, on a clock that only training steps move: two seconds each."""

import pytest

from rsdet_reference import train
from rsdet_reference.training import clock
from rsdet_reference.training.trainer import Trainer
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
    assert (len(rates), len(metrics(tmp_path))) == (6, 3)
    train(coco, tmp_path, resume=True)
    assert 16 <= len(rates) <= 18
    assert max(rates) == pytest.approx(1e-3)
    assert rates[-1] < 0.2e-3
    steps = len(rates)
    train(coco, tmp_path, resume=True)
    assert len(rates) == steps


def test_epochs_end_a_run_before_its_minutes(coco, tmp_path, rates):
    train(coco, tmp_path, **TINY, minutes=60, epochs=2)
    assert len(rates) == 4
