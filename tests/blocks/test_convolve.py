import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import ConvNormAct, convolve, fuse
from tests.blocks.test_contract import values_and_gradients
from tests.helpers import redraw


@pytest.fixture(autouse=True)
def _on_any_cpu_and_in_several_bands(monkeypatch):
    monkeypatch.setattr(convolve, "_HELPS", True)
    monkeypatch.setattr(convolve, "_BAND", 1)


@given(st.integers(2, 5), st.integers(1, 3), st.integers(0, 2), st.integers(5, 11))
def test_equals_torchs_own(size, stride, padding, height):
    plain = nn.Conv2d(3, 4, size, stride, padding, bias=False).double()
    x = torch.randn(2, 3, height, 7).double().contiguous(memory_format=torch.channels_last)
    convolve.lay_out_for_training(ours := copy.deepcopy(plain))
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
    convolve.lay_out_for_training(conv := nn.Conv2d(2, 2, 3, **{"bias": False} | options))
    assert type(conv) is nn.Conv2d


def test_a_block_that_is_laid_out_for_training_still_fuses():
    convolve.lay_out_for_training(block := redraw(ConvNormAct(4, 4, 3)).eval())
    x = torch.randn(1, 4, 5, 5)
    assert_close(fuse(block)(x), block(x))
