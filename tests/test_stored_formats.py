"""Users' stored weights name these tensors. A change here needs a migration, not a new digest."""

import hashlib

import pytest
import torch

from rsdet_reference import build_model
from rsdet_reference.models.presets import PRESETS
from tests.blocks.cases import MAIN_CASES

DIGESTS = {
    "C3K2": "7a8579f6b6c4",
    "FCM": "e8ec0e24e947",
    "EUCB": "640a97b44ae4",
    "CondConv2d": "14e51f45dbc2",
    "CondConvDownsample": "5a72784f6aef",
    "CondConvDownsample-factorized=True": "a4d6dac9d169",
    "DyT": "e5dea17e22b9",
    "DyT2d": "e5dea17e22b9",
    "Res2Unit": "1d2aee4b0614",
    "DenseBlock": "c25d7a579aea",
    "CAA": "df33d5ddca9a",
    "CARAFE": "994a6e1ccc9a",
    "LSK": "2c79c9a006a3",
    "MKP": "c9051bac3d58",
    "Derf": "e594a44949e8",
    "Derf2d": "e594a44949e8",
    "DySample": "935f1fbc87f0",
    "SPDConv": "6f3b33f05965",
    "StripConv": "6a25e2b13b9c",
    "orsso-detr": "5a8fc1c56803",
    "orsso-detr-small": "f8f82988a634",
    "orsso-detr-nano": "75fef202270f",
    "rtdetr-r18": "0f0966515b75",
    "aerial-detr": "4a16f9e0d2d6",
    "aerial-detr-light": "8c4588cd2c8c",
    "i-yolo-v5": "488483e46227",
    "yolov5s": "5e0ccdf9ff13",
}


def digest(module):
    layout = sorted((name, list(value.shape)) for name, value in module.state_dict().items())
    return hashlib.sha256(repr(layout).encode()).hexdigest()[:12]


@pytest.mark.parametrize("case", MAIN_CASES, ids=str)
def test_blocks_keep_their_tensors(case):
    assert digest(case.build()) == DIGESTS[str(case)]


@pytest.mark.parametrize("name", PRESETS)
def test_models_keep_their_tensors(name):
    with torch.device("meta"):
        assert digest(build_model(name)) == DIGESTS[name]
