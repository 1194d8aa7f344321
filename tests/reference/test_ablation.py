import csv
import json
from itertools import cycle
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import ttest_rel

from rsdet_reference import InputError, ablate, build_model, draw_activations
from rsdet_reference.ablation import runs as ablation
from rsdet_reference.ablation.variants import PRESETS, find_study
from rsdet_reference.config import AblationOptions
from rsdet_reference.models.detr.config import RECIPES
from rsdet_reference.models.weights import ModelCard, read_weights, save_weights
from rsdet_reference.training.loop import Loop
from rsdet_reference.training.optimizer import parameter_groups
from tests.helpers import assert_same_state
from tests.reference.datasets import TINY, write_json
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


def test_each_block_is_one_row_unless_combinations_are_asked_for():
    blocks = [("fcm", "LSK"), ("eucb", "mine:Up"), ("head", "CAA")]
    rows = find_study(AblationOptions(), blocks, None).variants("orsso-detr")
    assert [*rows] == ["baseline", "eucb", "fcm=LSK", "eucb=mine:Up", "head=CAA"]
    assert rows["head=CAA"] == rows["baseline"] | {"head": "CAA"}
    study = find_study(AblationOptions(switches=["dyt"]), blocks[2:], None)
    assert "dyt+head=CAA" in study.variants("orsso-detr")
    with pytest.raises(InputError, match="must be trained from the start"):
        find_study(AblationOptions(branch=True), blocks, None)


def test_written_rows_change_only_what_they_name(coco, tmp_path):
    rows = ["no-fcm", "overlap-hint+eucb=DySample"]
    ablate(coco, tmp_path, rows=rows, seeds=1, views=1, **TINY | {"steps": 1, "dyt": False})
    base, *others = (
        read_weights(tmp_path / row / "seed-0")[1].config for row in ["baseline", *rows]
    )
    assert (base["fcm"], base["dyt"]) == (True, False)
    assert [{k: v for k, v in own.items() if v != base[k]} for own in others] == [
        {"fcm": False},
        {"overlap_hint": True, "eucb": "DySample"},
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": ["close-look"]}, "the row close-look is the same model as baseline"),
        ({"rows": ["fcm+eucb", "eucb+fcm"]}, r"the same model as fcm\+eucb"),
        ({"rows": ["fcm+no-fcm"]}, "names fcm twice"),
        ({"rows": ["fcm+"]}, "no switch ''"),
        ({"rows": ["../fcm"]}, "no switch '../fcm'"),
        ({"rows": ["no-relative-boxes"], "size": 128, "crop": 64}, "or --crop 0"),
        ({"rows": ["neck=LSK"]}, "PLACE=NAME"),
        ({"rows": ["fcm"], "switches": ["dyt"]}, "--switches or --rows, not both"),
        ({"rows": ["head=LSK"], "branch": True}, "so it takes --block"),
    ],
)
def test_a_mistaken_row_is_refused_before_any_work(coco, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        ablate(coco, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("model", ["orsso-detr-nano", "aerial-detr", "aerial-detr-light"])
def test_added_blocks_start_as_the_identity_and_learn_at_the_full_rate(model):
    images, plain = torch.rand(2, 3, 64, 96), build_model(model).eval()
    added = build_model(model, stage8="LSK", stage16="FCM", head="CAA").eval()
    assert not added.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    torch.testing.assert_close(added(images), plain(images))

    gain = next(own for name, own in added.backbone.named_parameters() if "inserted.gain" in name)
    (group,) = (g for g in parameter_groups(added, RECIPES["paper"]) if gain in set(g["params"]))
    assert group["peak_lr"] == RECIPES["paper"].lr
    torch.nn.init.ones_(gain)
    for before, after in zip(plain.backbone(images)[-2:], added.backbone(images)[-2:], strict=True):
        assert not torch.allclose(before, after)


def test_branches_go_on_from_shared_models_and_spare_what_another_command_has(coco, tmp_path):
    options = TINY | {"block": ["box_loss=nwd_loss"], "branch": True, "seeds": 1, "steps": 5}
    with FileLock(tmp_path / "baseline/seed-0/.turn"):
        runs = ablate(coco, tmp_path, views=2, **options)["runs"]
    assert [run.get("steps") for run in runs] == [None, 1]
    card = read_weights(tmp_path / "box_loss=nwd_loss/seed-0")[1]
    assert card.init == str(tmp_path / "shared/seed-0/model.safetensors")
    assert "loss_box" in (tmp_path / "box_loss=nwd_loss/seed-0/metrics.csv").read_text()
    assert ablate(coco, tmp_path, views=2, **options)["variants"][1]["AP_change"] is not None
    assert r"box\_loss=nwd\_loss & 1 &" in (latex := (tmp_path / "ablation.tex").read_text())
    assert "added to a trained model" in latex
    assert (tmp_path / "ablation.pdf").read_bytes().startswith(b"%PDF")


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
    options = TINY | {"switches": ["fcm"], "seeds": 2, "epochs": 2, "views": 1}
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


def test_the_luck_of_a_seeds_batches_is_taken_out(coco, tmp_path, monkeypatch):
    scores = {"baseline": [0.3, 0.5, 0.4], "fcm": [0.31, 0.52, 0.43]}
    monkeypatch.setattr(
        ablation.Runs,
        "result",
        lambda _, row, seed: dict.fromkeys(["AP", "AP50", "APs"], scores[row][seed]),
    )
    write_json(tmp_path / "latency.json", {row: [1, 0] for row in scores})
    _, row = ablate(coco, tmp_path, switches=["fcm"], **TINY)["variants"]
    assert row["AP_p"] == pytest.approx(ttest_rel(*scores.values()).pvalue)


def test_the_last_weights_are_scored_and_not_the_best_epochs(coco, tmp_path, monkeypatch):
    options = TINY | {"epochs": 2, "holdout": True, "repeats": 4}  # long enough for an average
    scores = cycle([0.1, 0.9])
    monkeypatch.setattr(Loop, "_validate", lambda _: {"val_AP": next(scores)})
    last = load_file(ablation.train(coco, tmp_path / "alone", ema_share=0.1, **options))
    scores = cycle([0.9, 0.1])
    ablate(coco, tmp_path, switches=["fcm"], seeds=1, split="val", views=1, **options)
    assert_same_state(load_file(tmp_path / "fcm/seed-0/model.safetensors"), last)


def test_starting_weights_out_of_reach_stop_it_at_once(coco, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "rsdet_reference.models.starting_weights.hf_hub_download",
        offline := Mock(side_effect=OSError),
    )
    with pytest.raises(InputError, match="could not fetch the starting weights 'coco'"):
        ablate(coco, tmp_path)
    assert offline.call_count == 1


def test_a_layers_activations_lie_over_what_excites_it(tmp_path):
    model = build_model("orsso-detr-nano", 1)
    card = ModelCard("orsso-detr-nano", {"num_classes": 1}, ["a"], [1], 80, "none", False)
    save_weights(weights := tmp_path / "model.safetensors", model, card)
    image = np.zeros((100, 200, 3), np.uint8)
    image[60:80, 150:180] = 60
    picture = np.asarray(draw_activations(weights, image, "backbone.stem.0.conv"))
    ys, xs = np.nonzero(picture[..., 0] > 120)
    assert [xs.min(), ys.min(), xs.max(), ys.max()] == pytest.approx([150, 60, 180, 80], abs=6)
    with pytest.raises(InputError, match=r"the nearest are encoder\.fcms\.0"):
        draw_activations(weights, image, "encoder.fcm.0")
