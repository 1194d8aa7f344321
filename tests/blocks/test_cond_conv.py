import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import CondConv2d, CondConvDownsample, ConvNormAct, fuse
from tests.helpers import redraw


@pytest.mark.parametrize("num_experts", [1, 4, 7])
def test_factorized_starts_as_the_static_convolution(num_experts):
    static = redraw(ConvNormAct(8, 12, 3, stride=2)).eval()
    block = CondConvDownsample(8, 12, factorized=True, num_experts=num_experts).eval()
    assert not block.load_state_dict(static.state_dict(), strict=False).unexpected_keys
    x = torch.randn(2, 8, 9, 9)
    assert_close(block(x), static(x))


def test_factorized_experts_can_grow_apart():
    block = CondConvDownsample(8, factorized=True)
    block(torch.randn(2, 8, 6, 6)).sin().sum().backward()
    first, *others = block.mix.router.weight.grad
    assert not any(torch.allclose(first, other) for other in others)


@pytest.mark.parametrize("num_experts", [1, 16])
def test_starts_at_the_scale_of_a_plain_convolution(num_experts):
    x = torch.randn(4, 32, 16, 16)
    plain = nn.Conv2d(32, 32, 3, padding=1, bias=False)
    ratio = CondConv2d(32, num_experts=num_experts)(x).std() / plain(x).std()
    assert 0.8 < ratio < 1.25


@pytest.mark.parametrize("prepare", [lambda block: block, fuse], ids=["plain", "fused"])
def test_a_hook_receives_the_routing_weights(prepare):
    block, x, seen = prepare(CondConv2d(8, num_experts=3)), torch.randn(2, 8, 5, 5), []
    block.routing_weights.register_forward_hook(lambda _, __, weights: seen.append(weights))
    block(x)
    assert_close(seen, [1 / (1 + torch.exp(-block.router(x.mean((2, 3)))))])
