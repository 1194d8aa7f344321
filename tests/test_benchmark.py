"""That the benchmark runs and reports what it says. Speed itself is not tested."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks/run.py"


def test_every_block_and_model_is_measured(tmp_path):
    command = [sys.executable, SCRIPT, "--size", "64", "--repeats", "2"]
    table = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout.decode()
    report = json.loads((tmp_path / "runs/benchmark.json").read_text())
    assert report["hardware"]["threads"] >= 1
    assert "torch" in report["versions"]

    rows = {row["name"]: row for row in report["rows"]}
    blocks = {"C3K2", "FCM", "EUCB", "CondConvDownsample", "DyT", "Res2Unit", "DenseBlock"}
    assert blocks | {"orsso-detr", "rtdetr-r18", "i-yolo-v5", "yolov5s"} <= rows.keys()
    assert all(name in table for name in rows)
    assert rows["FCM"]["parameters"] == 209_411
    assert rows["FCM"]["gflops"] == 2 * rows["FCM"]["gmacs"] > 0
    ours, theirs = rows["orsso-detr"], rows[rows["orsso-detr"]["baseline"]]
    for mode, ratio in ours["time_over_baseline"].items():
        assert ratio == pytest.approx(ours[mode]["median_ms"] / theirs[mode]["median_ms"], abs=1e-3)
