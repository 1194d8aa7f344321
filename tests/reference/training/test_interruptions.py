"""A run that is stopped, in whatever way, loses a few minutes at most."""

import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

from rsdet_reference import console, train
from rsdet_reference.training import clock
from rsdet_reference.training.trainer import Trainer
from tests.helpers import assert_same_state
from tests.reference.datasets import TINY
from tests.reference.training.test_run import metrics

ONE_LONG_EPOCH = TINY | {"batch": 1, "epochs": 1}  # of eight steps


@pytest.fixture(scope="module")
def undisturbed(coco, tmp_path_factory):
    return load_file(train(coco, tmp_path_factory.mktemp("whole"), **ONE_LONG_EPOCH))


def before_each_step(monkeypatch, action):
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, *batch: action(self) or step(self, *batch))


def saved_steps(run):
    return torch.load(run / "checkpoint.pt")["trainer"]["steps"]


def test_a_crash_within_an_epoch_costs_minutes(coco, tmp_path, monkeypatch, undisturbed):
    late = [0]

    def take_a_minute(trainer):
        late[0] += 60
        if trainer.steps == 7:
            raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(clock, "monotonic", lambda: time.monotonic() + late[0])
        before_each_step(patch, take_a_minute)
        with pytest.raises(SystemExit):
            train(coco, tmp_path, **ONE_LONG_EPOCH)
    assert saved_steps(tmp_path) >= 4
    assert_same_state(load_file(train(coco, tmp_path, resume=True)), undisturbed)


def test_ctrl_c_finishes_the_step_and_saves(coco, tmp_path, monkeypatch, undisturbed):
    with monkeypatch.context() as patch:
        before_each_step(patch, lambda own: own.steps == 2 and signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            train(coco, tmp_path, **ONE_LONG_EPOCH)
    assert (saved_steps(tmp_path), metrics(tmp_path)[0]["epoch"]) == (3, 3 / 8)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_state(load_file(train(coco, tmp_path, resume=True)), undisturbed)


def test_ctrl_c_spares_the_run_that_was_to_be_overwritten(coco, tmp_path, monkeypatch):
    earlier = train(coco, tmp_path, **TINY, epochs=1).read_bytes()
    before_each_step(monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(coco, tmp_path, **ONE_LONG_EPOCH, overwrite=True)
    assert (tmp_path / "model.safetensors").read_bytes() == earlier


@pytest.mark.skipif(sys.platform != "linux", reason="it signals a process group")
def test_sigterm_to_a_run_and_its_workers_saves(coco, tmp_path):
    script = f"""
import os, signal
from rsdet_reference import train
from rsdet_reference.training.trainer import Trainer
step = Trainer.step
Trainer.step = lambda t, *b: (t.steps == 2 and os.killpg(0, signal.SIGTERM)) or step(t, *b)
train({str(coco)!r}, {str(tmp_path)!r}, workers=1, **{ONE_LONG_EPOCH})
"""
    ended = subprocess.run([sys.executable, "-c", script], start_new_session=True, check=False)
    assert (ended.returncode, saved_steps(tmp_path)) == (-signal.SIGTERM, 3)


def test_a_log_gets_its_lines_before_the_pace_is_known(coco, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0)
    train(coco, tmp_path, **TINY | {"batch": 1}, minutes=0.05)
    assert "epoch 1  loss" in capsys.readouterr().err


def test_edited_reports_stay_when_a_run_goes_on(coco, tmp_path):
    train(coco, tmp_path, **TINY, epochs=2, stop_after=1)
    for name in ("metrics.csv", "run.toml"):
        (tmp_path / name).write_text("# with my remarks")
    train(coco, tmp_path, resume=True)
    for name in ("metrics.csv", "run.toml"):
        assert (tmp_path / name).read_text() == "# with my remarks"
    assert len((tmp_path / "metrics.saved.csv").read_text().splitlines()) == 3
