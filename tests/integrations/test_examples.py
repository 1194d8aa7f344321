"""The example scripts run. What they reach on real data is in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.reference.datasets import write_nwpu

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(command, folder):
    script, *options = command.split()
    command = [
        sys.executable,
        EXAMPLES / script,
        write_nwpu(folder / "nwpu"),
        "--size=64",
        *options,
    ]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout.decode()


@pytest.mark.parametrize("command", ["overfit_torchvision.py --random", "overfit_transformers.py"])
def test_the_loss_falls(command, tmp_path):
    printed = run_example(f"{command} --steps=25", tmp_path)
    first, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < 0.8 * first
    assert "AP50" in printed


def test_ultralytics_trains_and_exports(yolo_class, tmp_path):
    exported = run_example("train_ultralytics.py --epochs=1", tmp_path).split()[-1]
    assert yolo_class(exported, task="detect").names[1] == "ship"
