"""That the benchmark runs and reports what it says. Speed itself is not tested."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import rsdet_blocks
from rsdet_blocks.catalog import BLOCKS
from tests.helpers import redraw, run_script

SCRIPT = Path(__file__).parents[1] / "benchmarks/run.py"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_block_and_model_is_measured(tmp_path, capsys):
    run_script(SCRIPT, "--size", "64", "--repeats", "2")
    table = capsys.readouterr().out
    assert table.startswith("Measured on")
    assert max(map(len, table.splitlines())) <= 100
    report = json.loads((tmp_path / "runs/benchmark.json").read_text())
    assert report["hardware"]["threads"] >= 1
    assert "torch" in report["versions"]

    rows = {row["name"]: row for row in report["rows"]}
    public = {name for name in rsdet_blocks.__all__ if name[0].isupper()}
    blocks = public - {
        "ConvNormAct",
        "DyT2d",
        "Derf2d",
        "HybridEncoder",
    }  # parts or kinds of others
    assert blocks | {"orsso-detr", "rtdetr-r18", "i-yolo-v5", "yolov5s"} <= rows.keys()
    assert all(name in table for name in rows)
    assert rows["FCM"]["parameters"] == 209_411
    assert rows["FCM"]["gflops"] == 2 * rows["FCM"]["gmacs"] > 0
    ours, theirs = rows["orsso-detr"], rows[rows["orsso-detr"]["baseline"]]
    for mode, ratio in ours["time_over_baseline"].items():
        assert ratio == pytest.approx(ours[mode]["median_ms"] / theirs[mode]["median_ms"], abs=1e-3)
    assert ours["kept_mib"] > 0


def test_ones_own_block_is_measured_beside_ours(capsys):
    Path("my_blocks.py").write_text("from torch import nn\nMine = lambda c: nn.Conv2d(c, c, 1)\n")
    options = "--only fcm my_blocks:Mine --shape 2 24 10 6 --repeats 2 --json --cpu"
    run_script(SCRIPT, *options.split())
    ours, mine = json.loads(capsys.readouterr().out)["rows"]
    assert ours["input"] == mine["input"] == [2, 24, 10, 6]
    assert (mine["name"], mine["baseline"], mine["parameters"]) == ("my_blocks:Mine", "fcm", 600)
    assert [file.name for file in Path("runs").iterdir()] == ["benchmark-only.json"]
    assert mine["kept_mib"] == round(2 * 24 * 10 * 6 * 4 / 2**20, 2)
    assert mine["gmacs"] == pytest.approx(2 * 10 * 6 * 24 * 24 / 1e9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--only FCM CBAM", "no layer has 'CBAM'"),
        ("--only CBAM --shape 1 8 4 4", "name your own as module:Class"),
        ("--only nowhere:CBAM", "can't import nowhere:CBAM"),
        ("--only torch.nn:Conv2d", "builds a module from the channels"),
        ("--only FCM --shape 1 1 4 4", "FCM fails on an input of shape (1, 1, 4, 4)"),
        ("--shape 1 8 4 4", "needs --only"),
    ],
)
def test_a_wrong_choice_is_named(options, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_script(SCRIPT, *options.split())
    assert message in capsys.readouterr().err


def test_the_rivals_have_ratios_floors_and_a_plot(tmp_path):
    options = "--only blocks condconv dyt --size 160 --repeats 2 --cpu --out r.json"
    run_script(SCRIPT.with_name("rivals.py"), *options.split())
    rows = json.loads((tmp_path / "r.json").read_text())["rows"]
    assert {row["name"].split(",")[0] for row in rows} == {"FCM", "EUCB", "C3K2", "CondConv", "DyT"}
    for row in rows:
        rival, ours = next(iter(row["timings"].values())), row["timings"]["ours"]
        assert ours["speed_up"] == pytest.approx(rival["median_ms"] / ours["median_ms"], abs=0.01)
        assert row["floor_ms"] > 0
        assert ("ours" in row["profiles"]) == (ours["speed_up"] < row["targets"]["ours"])
    assert (tmp_path / "r.png").exists()


@pytest.fixture
def script_module(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    return lambda name: runpy.run_path(SCRIPT.with_name(f"{name}.py"))


def test_a_ratio_within_the_noise_is_marked(script_module):
    def row(*medians):
        times = ({"median_ms": median, "iqr_ms": 0.5} for median in medians)
        return {"name": "layer", **dict(zip(run["MODES"], times, strict=True))}

    run = script_module("run")
    ours = row(10.5, 12, 8)
    ours |= run["compared"](ours, row(10, 10, 10))
    shown = [run["shown_time"](ours, mode) for mode in run["MODES"]]
    assert shown == ["10.5 (~1.05×)", "12.0 (1.20×)", "8.00 (0.80×)"]


@pytest.mark.parametrize("name", sorted(BLOCKS.keys() - {"ConvNormAct"}))
def test_the_rivals_compute_what_our_blocks_do(name, script_module):
    ours, rival = redraw(BLOCKS[name](16)).eval(), script_module("plain")[name](16).eval()
    pairs = zip(rival.state_dict().items(), ours.state_dict().values(), strict=True)
    rival.load_state_dict({key: value.view_as(theirs) for (key, theirs), value in pairs})
    x = torch.randn(2, 16, 5, 16)
    torch.testing.assert_close(rival(x), ours(x))


# Runs `gpu.py` as if there were a GPU and no extras, with each job made tiny and on the CPU.
WITHOUT_EXTRAS = """
import runpy, subprocess, sys, types
sys.modules.update(dict.fromkeys(sys.argv[2:]))
sys.path.insert(0, sys.argv[1])
import gpu

def run(command, **_):
    tiny = "--size 160 --repeats 2"
    if "sweep" in command[1]:
        tiny = "--cells 1 --seconds 1e-3 --only DyT CondConv2d"
    sys.argv = [str(gpu.ROOT / command[1]), *command[2:], *tiny.split(), "--cpu"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    return types.SimpleNamespace(returncode=0)

gpu.subprocess = types.SimpleNamespace(run=run, TimeoutExpired=subprocess.TimeoutExpired)
gpu.torch = types.SimpleNamespace(cuda=types.SimpleNamespace(is_available=lambda: True))
sys.argv[1:] = ["--out", "my results"]
gpu.main()
"""


def test_make_gpu_times_the_blocks_first_and_with_torch_alone():
    extras = "fvcore matplotlib onnx PIL pytest rich scipy shapely timm torchvision triton"
    subprocess.run(
        [sys.executable, "-c", WITHOUT_EXTRAS, SCRIPT.parent, *extras.split()], check=True
    )
    outcomes = [
        line.split(",")[0].split(":")[0]
        for line in Path("my results/jobs.txt").read_text().splitlines()
    ]
    assert outcomes == ["done"] * 3 + ["left out"] * 8
    ((name, block),) = json.loads(Path("my results/sweep.json").read_text())["blocks"].items()
    assert name == "DyT"
    assert block["training"]["worst"] == block["cells"][0]["training"] > 0
    for name in ("blocks", "dyt"):
        assert json.loads(Path(f"my results/{name}.json").read_text())["rows"]


def test_the_docs_show_the_recorded_results(script_module):
    tables = script_module("tables")
    for page in tables["PAGES"]:
        assert page.read_text("utf-8") == tables["filled"](page), "run benchmarks/tables.py"
