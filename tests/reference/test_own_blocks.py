"""A user's own block or backbone, from training to export."""

import sys
from pathlib import Path

import pytest
import torch

from rsdet_reference import Detector, InputError, ablate, cli, train
from rsdet_reference.ablation.checks import refuse_other_code
from rsdet_reference.models.own_blocks import _load
from rsdet_reference.models.weights import read_weights
from tests.reference.datasets import TINY, write_text

MINE = """
import timm
from torch import nn

class Gate(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.gate = nn.Conv2d(channels, 1, 1)

    def forward(self, x):
        return x * self.gate(x).sigmoid()

def thin_net(pretrained=False, **options):
    return timm.create_model("mobilenetv2_035", **options)
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(write_text(tmp_path / "mine.py", MINE).parent)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


def test_weights_import_their_blocks_only_under_trust(coco, tmp_path, capsys):
    blocks = "--block fcm=mine:Gate --block backbone=mine:thin_net"
    options = "--model orsso-detr-nano --size 64 --epochs 2 --stop-after 1 --device cpu --out run"
    assert cli.run(f"train {coco} {options} {blocks}".split()) == 0
    del sys.modules["mine"]
    capsys.readouterr()
    commands = [
        f"predict run {coco}/test/8.png",
        f"eval run {coco}",
        f"train {coco} --out run --resume --device cpu",
        f"train {coco} --model orsso-detr-nano --size 64 --epochs 1 --init run --device cpu",
        f"train {coco} --size 64 --epochs 1 --init run --device cpu",
        "export run",
    ]
    for command in commands:
        assert cli.run([*command.split(), "--trust", "other"]) == 1
        assert "pass --trust mine" in capsys.readouterr().err
    assert "mine" not in sys.modules
    for command in commands:
        assert cli.run([*command.split(), "--trust", "mine"]) == 0
    model = Detector.load("run", trust=["mine"]).model
    assert type(model.encoder.fcms[0]).__name__ == "Gate"
    assert model.backbone.channels == (16, 32, 112)

    del sys.modules["mine"]
    assert len(Detector.load("run/model.onnx").predict(coco / "test/8.png", 0).scores)
    assert "mine" not in sys.modules


def test_an_ablation_compares_a_block_with_ours_and_with_none(coco, tmp_path):
    report = ablate(coco, "out", **TINY, epochs=1, seeds=1, views=1, block=["fcm=mine:Gate"])
    sizes = {row["variant"]: row["parameters"] for row in report["variants"]}
    assert list(sizes) == ["baseline", "fcm", "fcm=mine:Gate"]
    assert sizes["fcm=mine:Gate"] == sizes["baseline"] + 2 * 65 != sizes["fcm"]
    assert "fcm=mine:Gate against fcm: " in (tmp_path / "out/ablation.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("fcm=mine:Gat", "cannot import mine:Gat"),
        ("fcm=yours:Gate", "must be in this folder"),
        ("fcm=Gate", "module:name"),
        ("neck=mine:Gate", "for eucb, dyconv"),
        ("eucb=mine:Gate", "eucb"),
    ],
)
def test_a_mistake_is_named(coco, block, message):
    with pytest.raises(InputError, match=message):
        train(coco, **TINY, epochs=1, block=[block])


def test_a_run_starts_from_weights_with_other_blocks_in_any_place(weights, coco):
    blocks = {"fcm": "mine:Gate", "dyt": "torch.nn:RMSNorm", "refine": "mine:Gate"}
    trained = train(coco, **TINY | {"init": weights}, epochs=1, lr=1e-9, **blocks)
    (before, _), (after, card) = read_weights(weights), read_weights(trained)
    assert card.config.items() >= blocks.items()
    torch.testing.assert_close(*(own["backbone.stem.0.conv.weight"] for own in (before, after)))


def test_an_ablation_checks_every_row_first_and_names_the_line(coco, tmp_path):
    code = "import torch\nclass Shy(torch.nn.Identity):\n    def forward(self, x):\n"
    Path("shy.py").write_text(f"{code}        return x.typo if self.training else x\n")
    with pytest.raises(InputError, match=r"fcm=shy:Shy at .*shy\.py, line 4: AttributeError"):
        ablate(coco, tmp_path / "out", **TINY, block=["fcm=shy:Shy"])
    assert not (tmp_path / "out").exists()


def test_an_ablation_refuses_rows_that_start_unequally(coco, tmp_path):
    options = {"model": "orsso-detr-small", "block": ["backbone=mine:thin_net"]}
    with pytest.raises(InputError, match=r"from the weights none, and the baseline from resnet18"):
        ablate(coco, tmp_path / "out", **options)


def test_an_ablation_knows_a_row_by_its_code(tmp_path):
    Path("gates.py").write_text("from sizes import SIDE\n")
    Path("sizes.py").write_text("SIDE = 1\n")
    _load("gates:SIDE.bit_length")
    options, folder = {"fcm": "gates:Gate"}, tmp_path / "row"
    refuse_other_code(folder, options)
    write_text(folder / "seed-0/model.safetensors", "")
    Path("sizes.py").write_text("SIDE = 1  # or more\n")
    refuse_other_code(folder, options)
    Path("sizes.py").write_text("SIDE = 5\n")
    with pytest.raises(InputError, match="the code of gates has changed"):
        refuse_other_code(folder, options)
