import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import ConvNormAct, fuse, speed_up_training
from rsdet_blocks.fast import convolve
from rsdet_blocks.testing import values_and_gradients
from tests.helpers import redraw


@pytest.fixture(autouse=True)
def _on_any_cpu_and_in_several_bands(monkeypatch):
    monkeypatch.setattr(convolve, "_HELPS", True)
    monkeypatch.setattr(convolve, "_BAND", 1)


@given(st.integers(2, 5), st.integers(1, 3), st.integers(0, 2), st.integers(5, 11))
def test_equals_torchs_own(size, stride, padding, height):
    plain = nn.Conv2d(3, 4, size, stride, padding, bias=False).double()
    x = torch.randn(2, 3, height, 7).double().contiguous(memory_format=torch.channels_last)
    ours = speed_up_training(copy.deepcopy(plain))
    assert "_Convolve" in ours(x).grad_fn.name()
    assert_close(values_and_gradients(ours, x), values_and_gradients(plain, x))


def test_second_derivatives():
    x = torch.randn(1, 4, 4, 2).double().movedim(-1, 1).requires_grad_()
    kernel = torch.randn(2, 2, 3, 3).double().requires_grad_()
    assert torch.autograd.gradgradcheck(lambda *both: convolve.convolve(*both, 2, 1), (x, kernel))


@pytest.mark.parametrize(
    "options",
    [{"groups": 2}, {"dilation": 2}, {"bias": True}, {"padding": "same"}, {"stride": (1, 2)}],
)
def test_other_convolutions_are_left_alone(options):
    conv = speed_up_training(nn.Conv2d(2, 2, 3, **{"bias": False} | options))
    assert type(conv) is nn.Conv2d


def test_a_block_that_is_sped_up_still_fuses_scripts_and_traces():
    block = speed_up_training(redraw(ConvNormAct(4, 4, 3)).eval())
    x = torch.randn(1, 4, 5, 5)
    assert type(fuse(block).norm) is nn.Identity
    for other in (fuse(block), torch.jit.script(block), torch.fx.symbolic_trace(block)):
        assert_close(other(x), block(x))
