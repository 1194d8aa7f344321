"""That the benchmark runs and reports what it says. Speed itself is not tested."""

import json
import runpy
from pathlib import Path

import pytest
import torch

import rsdet_blocks
from tests.helpers import redraw, run_script

SCRIPT = Path(__file__).parents[1] / "benchmarks/run.py"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_block_and_model_is_measured(tmp_path, capsys):
    run_script(SCRIPT, "--size", "64", "--repeats", "2")
    table = capsys.readouterr().out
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


def test_ones_own_block_is_measured_beside_ours(capsys):
    Path("my_blocks.py").write_text("from torch import nn\nMine = lambda c: nn.Conv2d(c, c, 1)\n")
    options = "--only fcm my_blocks:Mine --shape 2 24 10 6 --repeats 2 --json --cpu"
    run_script(SCRIPT, *options.split())
    ours, mine = json.loads(capsys.readouterr().out)["rows"]
    assert ours["input"] == mine["input"] == [2, 24, 10, 6]
    assert (mine["name"], mine["baseline"], mine["parameters"]) == ("my_blocks:Mine", "fcm", 600)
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


@pytest.mark.parametrize(
    ("name", "widths", "options"),
    [("FCM", [16], {}), ("EUCB", [16], {}), ("C3K2", [16, 8], {"num_blocks": 1})],
)
def test_the_plain_rivals_compute_what_our_blocks_do(name, widths, options):
    ours = redraw(getattr(rsdet_blocks, name)(*widths, **options)).eval()
    rival = runpy.run_path(SCRIPT.with_name("plain.py"))[name](*widths).eval()
    rival.load_state_dict(dict(zip(rival.state_dict(), ours.state_dict().values(), strict=True)))
    x = torch.randn(2, 16, 5, 6)
    torch.testing.assert_close(rival(x), ours(x))


def test_the_docs_show_the_recorded_results():
    tables = runpy.run_path(SCRIPT.with_name("tables.py"))
    for page in tables["PAGES"]:
        assert page.read_text("utf-8") == tables["filled"](page), "run benchmarks/tables.py"
