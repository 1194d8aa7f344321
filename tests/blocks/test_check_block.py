"""`check_block` passes a sound block from elsewhere, and names each kind of fault."""

import re

import pytest
import torch
from torch import nn
from torchvision.ops import SqueezeExcitation

from rsdet_blocks.testing import check_block

CHECKS = {"shapes", "gradients", "layouts", "autocast", "batch independence", "tracing", "export"}


class Faulty(nn.Module):
    def __init__(self, channels, fault):
        super().__init__()
        self.conv, self.gain = nn.Conv2d(channels, channels, 1), nn.Parameter(torch.zeros(1))
        self.fault = fault

    def forward(self, x):
        return x + self.gain * self.fault(self.conv, x)


def test_a_sound_block_passes_and_the_random_state_is_kept():
    state = torch.get_rng_state()
    with torch.no_grad():
        check_block(lambda c: nn.Sequential(SqueezeExcitation(c, c // 4), nn.Dropout2d()))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("check", "fault", "message"),
    [
        ("shapes", lambda conv, x: conv(x)[..., ::2].repeat_interleave(2, 3), "13, 13"),
        ("shapes", lambda conv, x: conv(x) / x.std(0), r"\(1, 32, 12, 10\).*NaN"),
        ("shapes", lambda conv, x: conv(x.relu_()), "overwrites its input"),
        ("gradients", lambda conv, x: x, "no gradient reaches conv.weight"),
        ("gradients", lambda conv, x: conv(x) * x.detach(), "finite differences"),
        ("layouts", lambda conv, x: conv(x).view(len(x), -1).view_as(x), "view size"),
        ("autocast", lambda conv, x: (conv(x) + 1e4) - 1e4, "bfloat16 the output is"),
        ("batch independence", lambda conv, x: conv(x - x.mean()), "the other images"),
        ("tracing", lambda conv, x: conv(x) if x.sum() > 0 else x, "control flow"),
        ("export", lambda conv, x: torch.stack([conv(image) for image in x]), "batch"),
    ],
)
def test_each_fault_is_named(check, fault, message):
    with pytest.raises(AssertionError, match=f"Faulty failed:\n- {check}: .*{message}"):
        check_block(lambda channels: Faulty(channels, fault), skip=CHECKS - {check})


def test_a_layer_of_torch_that_fx_does_not_look_into_passes():
    check_block(nn.BatchNorm2d, skip=CHECKS - {"tracing"})


def test_all_failures_are_reported_at_once():
    with pytest.raises(AssertionError) as error:
        check_block(lambda c: Faulty(c, lambda _, x: x.mean(0)), skip=["export"])
    assert re.findall(r"- (.*?):", str(error.value)) == ["gradients", "batch independence"]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (nn.ReLU(), {}, "must build the block"),
        (lambda _: None, {}, "got a NoneType"),
        (nn.PReLU, {"skip": ["onnx"]}, "skip may name shapes.*'onnx'"),
    ],
)
def test_wrong_arguments_are_named(make, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_block(make, **options)
