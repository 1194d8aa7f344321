import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rsdet_blocks import FCM, CondConv2d, DyT
from rsdet_blocks.cost import count
from tests.helpers import assert_same_state


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_multiply_adds_and_flops_are_apart():
    cost = count(nn.Conv2d(3, 8, 3, padding=1), torch.zeros(2, 3, 10, 10))
    assert (cost.parameters, cost.macs, cost.flops) == (224, 43_200, 86_400)


def test_attention():
    query, key, value = torch.zeros(2, 4, 10, 8), torch.zeros(2, 4, 30, 8), torch.zeros(2, 4, 30, 6)
    cost = count(Call(F.scaled_dot_product_attention), query, key, value)
    assert cost.macs == 2 * 4 * 10 * 30 * (8 + 6)


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_torch_transformer_layer_despite_its_fast_path(batch_first):
    layer = nn.TransformerEncoderLayer(16, 4, 32, batch_first=batch_first)
    x = torch.zeros(1, 10, 16) if batch_first else torch.zeros(10, 1, 16)
    projections, attention, feedforward = 4 * 10 * 16 * 16, 2 * 10 * 10 * 16, 2 * 10 * 16 * 32
    norms = 2 * 5 * 10 * 16  # fvcore's rule: five for each element
    assert count(layer, x).macs == projections + attention + feedforward + norms
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(("kernel", "stride", "groups"), [(3, 2, 1), (1, 1, 1), (3, 1, 2)])
def test_cond_conv(batch, kernel, stride, groups):
    block = CondConv2d(8, 12, kernel, stride=stride, groups=groups, num_experts=5)
    weights = 12 * 8 // groups * kernel**2
    router, mixing, convolution = 8 * 5, 5 * weights, weights * (10 // stride) ** 2
    assert count(block, torch.zeros(batch, 8, 10, 10)).macs == batch * (
        router + mixing + convolution
    )


def test_a_product_that_broadcasts():
    assert count(Call(torch.matmul), torch.zeros(3, 4), torch.zeros(7, 4, 5)).macs == 7 * 3 * 4 * 5


def test_uncounted_operators_are_listed():
    cost = count(DyT(8), torch.zeros(2, 8))
    assert cost.macs == 0
    assert cost.uncounted["aten::tanh"] == 1


def test_parts_and_a_module_left_as_it_was():
    model = nn.Sequential(FCM(8), FCM(8).eval())
    before = copy.deepcopy(model.state_dict())
    cost = count(model, torch.randn(2, 8, 5, 5))
    assert cost.parts["0"].macs == cost.parts["1"].macs == cost.macs / 2
    assert_same_state(model.state_dict(), before)
    assert (model[0].project.norm.training, model[1].project.norm.training) == (True, False)
