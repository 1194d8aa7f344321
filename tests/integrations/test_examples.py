"""The example scripts run. What they reach on real data is in the docs."""

import json
import re
from pathlib import Path

import pytest
import torch

from tests.helpers import run_script
from tests.reference.datasets import write_nwpu

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run(command):
        script, *options = command.split()
        run_script(EXAMPLES / script, write_nwpu(tmp_path / "nwpu"), "--size=64", *options)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def host(yolo_class, monkeypatch):
    """Its trainer changes torch's global settings, and the examples the environment."""
    from ultralytics.utils.torch_utils import unset_deterministic

    monkeypatch.setenv("YOLO_OFFLINE", "true")
    threads = torch.get_num_threads()
    yield yolo_class
    unset_deterministic()
    torch.set_num_threads(threads)


@pytest.mark.parametrize("command", ["overfit_torchvision.py --random", "overfit_transformers.py"])
def test_the_loss_falls(command, run_example):
    printed = run_example(f"{command} --steps=25")
    first, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < 0.8 * first
    assert "AP50" in printed


def test_the_overlap_hint_reaches_the_decoder_of_transformers(run_example):
    printed = run_example("overlap_hint_transformers.py --steps=2")
    without, _, hinted, _ = re.findall(r"loss (\S+)", printed)
    assert without != hinted
    assert printed.count("AP50") == 2


def test_ultralytics_trains_and_exports(host, run_example):
    exported = run_example("train_ultralytics.py --epochs=1").split()[-1]
    assert host(exported, task="detect").names[1] == "ship"


def test_blocks_go_into_a_trained_ultralytics_model(host, run_example):
    printed = run_example("insert_ultralytics.py --epochs=1 --tuning-epochs=1")
    assert list(json.loads(printed.splitlines()[-1])) == ["no blocks", "residual", "as published"]
    tuned = (host(file).model for file in Path().rglob("last.pt"))
    gains = [p for model in tuned for name, p in model.named_parameters() if ".gain." in name]
    assert len(gains) == 4
    assert all(gain.any() for gain in gains)
