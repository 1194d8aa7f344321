"""Options from flags, Python and TOML files."""

import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from rsdet_reference import InputError, cli, train
from rsdet_reference.config import Recipe
from rsdet_reference.config.run_options import run_options
from rsdet_reference.training.settings import Settings
from tests.helpers import assert_same_state
from tests.reference.datasets import write_text

RECIPE = {
    "epochs": 1,
    "minutes": 99.5,
    "size": 64,
    "batch": 8,
    "seed": 3,
    "lr": 0.003,
    "backbone_lr_ratio": 0.3,
    "muon_ratio": 0.5,
    "weight_decay": 0.05,
    "clip_norm": 2.0,
    "warmup_share": 0.1,
    "decay_share": 0.2,
    "decay_shape": "cosine",
    "final_lr_ratio": 0.1,
    "augmentation": "aerial",
    "size_jitter": 0.1,
    "ema": [0.9, 5],
    "dense_loss": False,
    "freeze_early": False,
    "steps": 50,
    "crop": 64,
    "most_zoom": 1.5,
    "repeats": 2,
    "rotation": 0.25,
    "class_loss": "matchability",
    "ema_share": 0.2,
}


def test_every_field_of_a_recipe_is_a_flag_and_a_run_saves_what_repeats_it(coco, tmp_path):
    assert RECIPE.keys() == {field.name for field in fields(Recipe)}
    flags = "--model orsso-detr-nano --init none --no-fcm --width 32 --bands 3 2 1 --device cpu"
    for name, value in RECIPE.items():
        flag, values = name.replace("_", "-"), value if isinstance(value, list) else [value]
        flags += f" --no-{flag}" if value is False else f" --{flag} {' '.join(map(str, values))}"
    mine = write_text(tmp_path / "a/run.toml", "# my own\nweight_decay = 1")
    assert cli.run(f"train {coco} --out {mine.parent} --config {mine} {flags}".split()) == 0
    assert torch.load(tmp_path / "a/checkpoint.pt")["settings"]["recipe"] == RECIPE
    assert mine.read_text().startswith("# my own")

    again = train(coco, tmp_path / "b", config=tmp_path / "a/run.saved.toml", device="cpu")
    assert_same_state(load_file(again), load_file(tmp_path / "a/model.safetensors"))
    train(coco, tmp_path / "b", config=tmp_path / "b/run.toml", resume=True)


def test_a_length_that_is_named_replaces_the_files(tmp_path):
    config = write_text(tmp_path / "a.toml", "\ufeffepochs = 5\r\nlr = 1\r\n[splits]\ntest = 'x'")
    settings = Settings.from_options(run_options(config=config, minutes=2))
    assert (settings.recipe.epochs, settings.recipe.minutes, settings.recipe.lr) == (None, 2, 1)
    assert settings.splits == ["test=x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weight-decay = 0.1", "no option 'weight-decay'; try weight_decay"),
        ("lr = '0.1'", "lr='0.1': .* a valid number"),
        ("epochs = 2.5", "epochs=2.5: .* a valid integer"),
        ("holdout = 'false'", "holdout='false': .* a valid boolean"),
        ("augmentation = 'mixup'", "augmentation='mixup': .* 'aerial', 'collage'"),
        ("ema = [0.9]", r"ema=\[0.9\]: .* more values"),
        ("lr = ", "not valid TOML"),
        ("format_version = 2", "upgrade"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.toml: .*{message}"):
        run_options(config=write_text(tmp_path / "a.toml", text))


@pytest.mark.parametrize(
    "option", [{"fcm": "false"}, {"fcm": lambda c: None}, {"warmup_share": 5}, {"weight_decay": -1}]
)
def test_a_value_that_makes_no_sense_is_refused(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Settings.from_options(run_options(**option))


def test_python_values_become_what_a_checkpoint_can_hold():
    given = run_options(
        lr=1,
        epochs=2.0,
        bands=np.array([1, 2]),
        device=torch.device("cpu"),
        labels=Path("a"),
        strides=range(8, 17, 8),
        fcm=torch.nn.ReLU,
        seed=None,
    ).given
    assert json.dumps(given) == json.dumps(
        {
            "lr": 1.0,
            "epochs": 2,
            "bands": [1, 2],
            "device": "cpu",
            "labels": ["a"],
            "strides": [8, 16],
            "fcm": "torch.nn.modules.activation:ReLU",
        }
    )
