import csv
import json
from itertools import cycle
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import ttest_ind

from rsdet_reference import InputError, ablate
from rsdet_reference.ablation import run as ablation
from rsdet_reference.ablation.summary import as_markdown, summarise
from rsdet_reference.ablation.variants import PRESETS
from rsdet_reference.training.loop import Loop
from tests.helpers import assert_same_state
from tests.reference.datasets import TINY
from tests.reference.models.test_detr import ABLATION, count_without_memory


def test_the_presets_are_the_papers_models():
    rows = PRESETS["table8"].variants("orsso-detr").values()
    assert [count_without_memory("orsso-detr", 10, **row) for row in rows] == [*ABLATION.values()]
    assert [row["refine"] for row in rows] == [False] + [True] * 15
    assert [set(row.values()) for row in PRESETS["table9"].variants("orsso-detr").values()] == [
        {False},
        {True},
    ]
    assert (
        len({tuple(row.values()) for row in PRESETS["i-yolo-v5"].variants("i-yolo-v5").values()})
        == 8
    )


def test_the_blocks_preset_gives_each_block_a_place_in_the_fast_model():
    rows = PRESETS["blocks"].variants("aerial-detr")
    assert [*rows] == [
        "baseline",
        "eucb",
        "dyconv",
        "c3k2",
        "fcm",
        "dyt",
        "eucb+dyconv+c3k2+fcm+dyt",
    ]
    assert len({count_without_memory("aerial-detr", 1, **row) for row in rows.values()}) == 7


def test_means_deviations_and_the_t_test():
    scores = {"baseline": [0.50, 0.52, 0.47], "fcm": [0.55, 0.61, 0.58, 0.56], "dyt": [0.4]}
    shared = {"APs": None, "parameters": 1000, "gflops": 2}
    runs = [{"variant": v, "AP": s, "AP50": s, **shared} for v in scores for s in scores[v]]
    _, fcm, dyt, failed = rows = summarise([*runs, {"variant": "c3k2", "error": "no memory"}])
    assert fcm["AP_std"] == pytest.approx(np.std(scores["fcm"], ddof=1))
    assert fcm["AP_p"] == pytest.approx(ttest_ind(*list(scores.values())[:2], equal_var=False)[1])
    interval = ttest_ind(scores["fcm"], scores["baseline"], equal_var=False).confidence_interval()
    assert [fcm["AP_change"] + sign * fcm["AP_margin"] for sign in (-1, 1)] == pytest.approx(
        interval
    )
    assert (dyt["AP_std"], dyt["AP_p"], failed["seeds"], failed["AP"]) == (None, None, 0, None)
    assert "| fcm | 4 | 57.5 ± 2.6 | 57.5 ± 2.6 | – | 1,000 | 2.00 |" in as_markdown(rows)


def test_it_survives_a_failure_and_an_interruption(coco, tmp_path, monkeypatch):
    calls, train = [], ablation.train

    def troubled(data, out, **options):
        calls.append((out.parent.name, options["seed"], options["resume"]))
        if len(calls) == 2:
            raise MemoryError
        if len(calls) == 3:
            train(data, out, **options, stop_after=1)
            raise KeyboardInterrupt
        return train(data, out, **options)

    monkeypatch.setattr(ablation, "train", troubled)
    options = TINY | {"switches": ["fcm"], "seeds": 2, "epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        ablate(coco, tmp_path, **options)
    assert json.loads((tmp_path / "ablation.json").read_text())["runs"][1]["error"] == "MemoryError"

    report = ablate(coco, tmp_path, **options)
    assert calls[3:] == [("fcm", 0, False), ("baseline", 1, True), ("fcm", 1, False)]
    with (tmp_path / "ablation.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["variant"], row["seeds"]) for row in rows] == [("baseline", "2"), ("fcm", "2")]
    assert int(rows[1]["parameters"]) == count_without_memory("orsso-detr-nano", 3)
    assert int(rows[0]["parameters"]) < int(rows[1]["parameters"])
    assert all(float(row["latency_ms"]) > 0 for row in rows)
    assert Image.open(tmp_path / "ablation.png").width > 500
    assert ablate(coco, tmp_path, **options) == report
    assert len(calls) == 6

    with pytest.raises(InputError, match="another epochs"):
        ablate(coco, tmp_path, **options | {"epochs": 3})
    with pytest.raises(InputError, match="no switch 'p2'"):
        ablate(coco, tmp_path, switches=["p2"])


def test_the_last_weights_are_scored_and_not_the_best_epochs(coco, tmp_path, monkeypatch):
    options = TINY | {"epochs": 2, "holdout": True}
    scores = cycle([0.1, 0.9])
    monkeypatch.setattr(Loop, "_validate", lambda _: {"val_AP": next(scores)})
    last = load_file(ablation.train(coco, tmp_path / "alone", **options))
    scores = cycle([0.9, 0.1])
    ablate(coco, tmp_path, switches=["fcm"], seeds=1, split="val", **options)
    assert_same_state(load_file(tmp_path / "fcm/seed-0/model.safetensors"), last)


def test_starting_weights_out_of_reach_stop_it_at_once(coco, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rsdet_reference.models.starting_weights.hf_hub_download",
        offline := Mock(side_effect=OSError),
    )
    with pytest.raises(InputError, match="could not fetch the starting weights 'coco'"):
        ablate(coco, tmp_path)
    assert offline.call_count == 1
