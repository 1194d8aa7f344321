"""Every form that a function may choose, against torch's own operators."""

import copy
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import (
    CARAFE,
    CondConv2d,
    Derf,
    Derf2d,
    DySample,
    DyT,
    DyT2d,
    functional,
    fuse,
    speed_up_training,
)
from rsdet_blocks.functional import cond_conv, conv
from rsdet_blocks.testing import LAYOUTS, kept_bytes, values_and_gradients
from tests.blocks import twins
from tests.helpers import redraw

PAIRS = {
    "kernel_size": st.tuples(st.integers(2, 5), st.integers(4, 5)),
    "stride": st.tuples(st.integers(1, 3), st.integers(1, 3)),
    "padding": st.tuples(st.integers(0, 2), st.integers(0, 2)),
}


@pytest.fixture(autouse=True)
def _on_any_cpu_and_in_several_bands(monkeypatch):
    monkeypatch.setattr(conv, "_AVX2", True)
    monkeypatch.setattr(conv, "_BAND", 1)


@pytest.mark.parametrize("depthwise", [False, True])
@given(st.fixed_dictionaries(PAIRS), st.booleans(), st.integers(1, 2), st.integers(9, 12))
def test_our_gradient_of_a_convolution(depthwise, geometry, bias, dilation, height):
    options = {"groups": 3, "dilation": dilation} if depthwise else {}
    plain = nn.Conv2d(3, 3, **geometry, **options, bias=bias).double()
    x = LAYOUTS["channels-last"](torch.randn(2, 3, height, 10).double())
    ours = speed_up_training(copy.deepcopy(plain))
    assert ours(x).grad_fn.name() == "_ConvolutionBackward"
    assert_close(values_and_gradients(ours, x), values_and_gradients(plain, x))


@pytest.mark.parametrize("groups", [1, 2])
def test_second_derivatives_of_a_convolution(groups):
    x = torch.randn(1, 4, 4, 2).double().movedim(-1, 1).requires_grad_()
    kernel = torch.randn(2, 2 // groups, 5, 5).double().requires_grad_()
    geometry = None, [2, 2], [2, 2], [1, 1], groups
    assert torch.autograd.gradgradcheck(
        lambda *two: functional.conv2d(*two, *geometry), (x, kernel)
    )


@pytest.mark.parametrize("options", [{"padding": "same"}, {"padding_mode": "reflect"}])
def test_other_paddings_are_left_alone(options):
    assert type(speed_up_training(nn.Conv2d(2, 2, 3, **options))) is nn.Conv2d


def test_under_autocast_a_depthwise_kernel_learns_in_fp32_and_gives_bf16():
    plain = nn.Conv2d(4, 4, 5, 2, 2, groups=4)
    ours = speed_up_training(copy.deepcopy(plain))
    x = torch.randn(2, 4, 9, 9).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = ours(x)
    expected = plain(x.float())
    assert_close(found, expected.bfloat16())
    found.sum().backward()
    expected.sum().backward()
    assert_close(ours.weight.grad, plain.weight.grad)  # far closer than bf16 could be


@pytest.mark.parametrize("autocast", [False, True])
def test_a_wide_kernel_on_few_channels_avoids_bf16(autocast):
    """This map is too narrow to make oneDNN hang, so that a fault here fails and doesn't stall."""
    x, kernel = torch.randn(1, 4, 20, 16).bfloat16().movedim(-1, 1), torch.randn(16, 1, 1, 15)
    kernel = kernel if autocast else kernel.bfloat16()
    with (
        torch.autocast("cpu", enabled=autocast),
        mock.patch.object(F, "conv2d", wraps=F.conv2d) as spy,
    ):
        found = functional.conv2d(x, kernel, None, [1, 1], [0, 7], [1, 1], 16)
    assert spy.call_args.args[0].dtype == torch.float32
    assert_close(found, F.conv2d(x.float(), kernel.float(), padding=(0, 7), groups=16).bfloat16())


def test_a_wide_mean_on_few_channels_avoids_a_convolution_in_bf16():
    x = torch.randn(1, 16, 20, 16).bfloat16().movedim(-1, 1)
    with mock.patch.object(F, "conv2d", side_effect=AssertionError):
        assert_close(functional.local_mean(x, 15), F.avg_pool2d(x, 15, 1, 7))


def test_a_convolution_that_is_sped_up_still_folds():
    plain = redraw(nn.Sequential(nn.Conv2d(4, 4, 3, 2, groups=4), nn.BatchNorm2d(4))).eval()
    fused, x = fuse(speed_up_training(copy.deepcopy(plain))), torch.randn(1, 4, 5, 5)
    assert type(fused[1]) is nn.Identity
    assert_close(fused(x), plain(x))


@pytest.mark.parametrize("form", ["groups", "each image", "free batch"])
@given(
    st.fixed_dictionaries(
        {
            "kernel_size": st.integers(1, 5),
            "stride": st.integers(1, 3),
            "padding": st.integers(0, 2),
            "dilation": st.integers(1, 2),
            "groups": st.sampled_from([1, 2, 4]),
        }
    ),
    st.integers(1, 3),
    st.sampled_from([torch.clone, *LAYOUTS.values()]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_each_form_of_cond_conv(form, options, batch, lay_out, weights):
    block, x = redraw(CondConv2d(4, 8, **options)).double(), torch.randn(batch, 4, 10, 9).double()
    tensors = twins.Weights(dict(block.named_parameters()), training=True)
    expected = values_and_gradients(block, x, lambda x: twins.cond_conv2d(x, tensors, **options))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cond_conv, "_LARGE_IMAGE", 1 if form == "each image" else 2**30)
        patch.setattr(cond_conv, "batch_is_free", lambda _: form == "free batch")
        assert_close(values_and_gradients(block.to(memory_format=weights), lay_out(x)), expected)


@pytest.mark.parametrize("limit", [0, 2**30], ids=["large", "small"])
@pytest.mark.parametrize("groups", [1, 2])
def test_strided_pointwise_experts_without_a_gradient(limit, groups, monkeypatch):
    monkeypatch.setattr(cond_conv, "_SMALL_BATCH", limit)
    options = {"kernel_size": 1, "stride": 2, "padding": 0, "groups": groups}
    block, x = redraw(CondConv2d(4, 8, **options)), torch.randn(3, 4, 6, 7)
    tensors = twins.Weights(dict(block.named_parameters()), training=True)
    assert_close(block(x), twins.cond_conv2d(x, tensors, **options))
    assert block(x[:0]).shape == (0, 8, 3, 4)


def test_cond_conv_keeps_no_patches():
    block, x = CondConv2d(16, kernel_size=5, groups=16), torch.randn(2, 16, 32, 32)
    assert kept_bytes(block, x) < 1.05 * x.nbytes


@pytest.mark.parametrize("kind", [DyT, DyT2d, Derf, Derf2d])
def test_a_curve_keeps_little_and_has_second_derivatives(kind):
    block, x = redraw(kind(3)).double(), torch.randn(2, 3, 2, 3).double().requires_grad_()
    names, values = zip(*block.named_parameters(), strict=True)

    def run(x, *values):
        return torch.func.functional_call(block, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradgradcheck(run, (x, *values))
    assert kept_bytes(block, x) == x.nbytes * (1 if kind in (DyT, DyT2d) else 2)


def test_gradients_for_each_image_through_torch_func():
    model = nn.Sequential(DyT2d(4), CondConv2d(4, kernel_size=5, groups=4))
    x = torch.randn(3, 1, 4, 6, 6)
    each = torch.func.vmap(torch.func.grad(lambda x: F.silu(model(x)).sum()))(x)
    together = x[:, 0].requires_grad_()
    F.silu(model(together)).sum().backward()
    assert_close(each[:, 0], together.grad)


def test_carafe_keeps_no_patches_and_has_second_derivatives():
    x = torch.randn(1, 256, 8, 8, requires_grad=True)
    assert kept_bytes(CARAFE(256), x) < 2 * x.nbytes
    inputs = [torch.randn(1, *shape).double().requires_grad_() for shape in [(2, 5, 2), (9, 10, 4)]]
    assert torch.autograd.gradgradcheck(
        lambda *two: functional.carafe(*two, 3, 2), inputs, fast_mode=True
    )


def test_dysample_starts_as_bilinear_upsampling():
    block, x = DySample(8), torch.randn(2, 8, 5, 7)
    expected = F.interpolate(x, scale_factor=2, mode="bilinear")
    assert_close(block(x), expected, rtol=0, atol=0.02)
    nn.init.zeros_(block.offsets.weight)
    assert_close(block(x), expected)
