"""Replayed CUDA graphs against plain calls: on a GPU if there is one, and on the stand-in."""

import copy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests import stand_in_gpu
from tests.helpers import DEVICES, redraw

MODELS = {
    "orsso-detr-nano": {"queries": 60, "denoising_pairs": 6},
    "aerial-detr-light": {"oriented": True, "head": "LSK", "denoising_pairs": 6},
    "i-yolo-v5": {},
}


def test_on_a_stand_in_for_a_gpu():
    subprocess.run([sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")
@pytest.mark.parametrize("name", MODELS)
def test_on_cuda(name):
    same_losses_and_gradients(name)
    same_proposals(name)
    what_cannot_be_replayed_is_called()


def scenes(side, *counts):
    from rsdet_reference.boxes import Objects

    corners = [torch.rand(count, 2) * (side - 20) for count in counts]
    boxes = [torch.cat([own, own + 8 + 10 * torch.rand_like(own)], dim=1) for own in corners]
    objects = [Objects(own, torch.randint(10, (len(own),))).to("cuda") for own in boxes]
    return torch.rand(len(counts), 3, side, side).cuda(), objects


def same_losses_and_gradients(name):
    """Over changing weights, sizes and numbers of objects. Only the replay has spare queries."""
    from rsdet_reference import build_model
    from rsdet_reference.models.presets import PRESETS
    from rsdet_reference.replay import replay_for

    plain = redraw(build_model(name, **MODELS[name])).cuda().train()
    replay = replay_for(replayed := copy.deepcopy(plain))
    recipe = replace(PRESETS[name].recipes["default"], crop=64)
    criterion = [plain.criterion_type.of(recipe)] if plain.criterion_type else []
    sides, counts = [64, 64, 64, 96, 96, 96, 64, 96], [2, 3, 4, 1, 5, 6, 5, 4]
    for step, (side, count) in enumerate(zip(sides, counts, strict=True)):
        batch, results = scenes(side, count, step % 2), []
        for model, options in ((plain, {}), (replayed, {"replay": replay})):
            torch.manual_seed(step)
            model.zero_grad()
            losses = torch.stack([*model(*batch, *criterion, **options).values()])
            losses.sum().backward()
            gradients = [own.grad.flatten() for own in model.parameters() if own.grad is not None]
            statistics = [own.flatten().float() for own in model.buffers()]
            results.append([losses.detach(), torch.cat(gradients), torch.cat(statistics)])
            del losses
            with torch.no_grad():
                for weight in model.parameters():
                    weight.mul_(0.97)
        for expected, found in zip(*results, strict=True):
            assert (found - expected).norm() < 1e-3 * expected.norm(), (name, step)
    assert len(replay._recordings) == 2


def same_proposals(name):
    from rsdet_reference import build_model
    from rsdet_reference.config import DetectorOptions
    from rsdet_reference.inference.network import Network

    network = Network(redraw(build_model(name, **MODELS[name])).cuda(), DetectorOptions())
    batches = [torch.rand(size, 3, 64, 96).cuda() for size in (1, 1, 1, 2, 2, 2, 1, 2, 1)]
    found = [network.propose(images) for images in batches]  # no call may overwrite another's
    with torch.no_grad(), network.in_its_precision():
        expected = [network.model.propose(images) for images in batches]
    for ours, theirs in zip(found, expected, strict=True):
        assert_close([own.cpu() for own in ours], [own.cpu() for own in theirs])
    assert len(network._replay._recordings) == 2


@torch.no_grad()
def what_cannot_be_replayed_is_called():
    from rsdet_reference.replay import replay_for

    class Own(nn.Linear):
        pass

    assert replay_for(nn.Sequential(Own(1, 1)).cuda()) is None
    replay, inputs = replay_for(nn.Linear(1, 1).cuda()), torch.arange(5.0).cuda()
    squares = [replay(lambda x: x * x.item(), x).item() for x in inputs]
    assert squares == [0, 1, 4, 9, 16]


if __name__ == "__main__":
    stand_in_gpu.switch_on()
    torch.manual_seed(0)
    for name in MODELS:
        same_losses_and_gradients(name)
        same_proposals(name)
    what_cannot_be_replayed_is_called()
