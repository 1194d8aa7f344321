"""Blocks that start as the layer that they replace, and then learn."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchvision.ops import Conv2dNormActivation

from rsdet_blocks import EUCB, FCM, CondConv2d, CondConvDownsample, ConvNormAct
from tests.helpers import assert_same_state, redraw


def assert_starts_as(block, layer):
    x = torch.randn(3, 8, 9, 8)
    for training in (False, True):
        assert_close(block.train(training)(x), layer.train(training)(x), rtol=1e-4, atol=1e-5)

    optimizer = torch.optim.SGD(block.eval().parameters(), 0.01)
    for _ in range(2):
        optimizer.zero_grad()
        block(x).sin().sum().backward()
        optimizer.step()
    for name, parameter in block.named_parameters():
        assert parameter.grad.any(), name


@pytest.mark.parametrize("norm", ["batch", "group", None])
def test_fcm_starts_as_the_identity(norm):
    assert_starts_as(FCM(8, residual=True, norm=norm, activation="gelu"), nn.Identity())


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_eucb_starts_as_upsampling(mode):
    assert_starts_as(EUCB(8, residual=True, mode=mode), nn.Upsample(scale_factor=2, mode=mode))


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 1, "bias": False},
        {"kernel_size": 3, "padding": "same", "dilation": 2},
        {"kernel_size": 4, "padding": 1, "stride": 2, "groups": 2},
        {"kernel_size": 3, "padding": "valid"},
    ],
)
def test_cond_conv_starts_as_a_convolution(options):
    conv = nn.Conv2d(8, 6, **options)
    block = CondConv2d.from_conv(conv, num_experts=3)
    first, second, _ = block.weight.chunk(3)
    assert not torch.allclose(first, second)  # equal experts would stay equal
    assert_starts_as(block, conv)


@pytest.mark.parametrize("factorized", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        ConvNormAct(8, 6, 3, stride=2, eps=0.1),
        Conv2dNormActivation(8, 6, 5, 2),
        nn.Conv2d(8, 6, 2, 2),
    ],
    ids=["ours", "torchvision", "bare"],
)
def test_downsampling_starts_as_a_trained_layer(layer, factorized):
    before = copy.deepcopy(redraw(layer).state_dict())
    assert_starts_as(
        CondConvDownsample.from_conv(layer, factorized=factorized), copy.deepcopy(layer)
    )
    assert_same_state(layer.state_dict(), before)


def test_a_frozen_norm_stays_frozen():
    layer = ConvNormAct(8, 6, 3, stride=2)
    layer.norm.eval()
    block = CondConvDownsample.from_conv(layer)
    assert (block.training, block.norm.training) == (True, False)


class Backwards(nn.Sequential):
    def forward(self, x):
        return self[0](self[1](x))


@pytest.mark.parametrize(
    ("block", "layer", "message"),
    [
        (CondConv2d, nn.Conv1d(8, 8, 3), "plain nn.Conv2d, got a Conv1d"),
        (CondConv2d, nn.Conv2d(8, 8, (1, 3)), "both axes alike"),
        (CondConv2d, nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"), "pad with zeros"),
        (CondConvDownsample, nn.MaxPool2d(2), "got a MaxPool2d"),
        (CondConvDownsample, Backwards(nn.Conv2d(8, 8, 1), nn.ReLU()), "does something else"),
    ],
)
def test_a_layer_that_cant_be_matched_is_refused(block, layer, message):
    with pytest.raises((TypeError, ValueError), match=message):
        block.from_conv(layer)
