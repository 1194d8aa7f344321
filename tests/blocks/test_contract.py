"""What every block promises, in eager mode."""

import copy
import pickle
from functools import partial
from inspect import signature

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import rsdet_blocks
from rsdet_blocks import DenseBlock, Res2Unit, fuse, speed_up_training
from rsdet_blocks.testing import LAYOUTS, check_block, relative_error, values_and_gradients
from tests.blocks.cases import CASES, MAIN_CASES, OTHER_OPTIONS
from tests.helpers import assert_same_state, redraw


def test_every_public_block_has_a_case():
    public = {value for value in vars(rsdet_blocks).values() if isinstance(value, type)}
    tested_apart = "AIFI CloseLook DeformableAttention DetailMap HybridEncoder OverlapHint"
    assert {kind.__name__ for kind in public - {c.block for c in CASES}} == {*tested_apart.split()}


def test_the_checks_that_need_no_twin(case, device):
    """Shapes, gradients, layouts, autocast, batch independence, tracing and export."""

    def make(channels):
        block = case.trained(channels, 6)
        return OnTheLastAxis(block) if case.on_tokens else block

    check_block(make, 8, device=device)


class OnTheLastAxis(nn.Sequential):
    def forward(self, x):
        return self[0](x.movedim(1, -1)).movedim(-1, 1)


@given(
    widths=st.tuples(st.integers(2, 19), st.integers(1, 19)),
    batch=st.integers(1, 3),
    sides=st.tuples(st.integers(1, 9), st.integers(1, 9)),
)
def test_any_widths_and_sizes(case, device, widths, batch, sides):
    in_channels, out_channels = (width * case.width_step for width in widths)
    place = {"device": device, "dtype": torch.float64}
    block = case.trained(in_channels, out_channels, **place)
    x = case.input(batch, in_channels, *sides, **place)
    y = block(x)
    out_channels = in_channels if case.keeps_width else out_channels
    assert y.shape == (x.shape if case.on_tokens else (batch, out_channels, *map(case.side, sides)))
    assert_close(y, case.run_twin(block, x))
    assert_close(fuse(block)(x), y)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("case", CASES + OTHER_OPTIONS, ids=str)
def test_equals_its_twin_in_values_and_gradients(case, device, training):
    block = case.trained(8, 8, device=device, dtype=torch.float64).train(training)
    x = case.input(device=device, dtype=torch.float64)
    expected = values_and_gradients(block, x, lambda x: case.run_twin(block, x))
    assert_close(values_and_gradients(block, x), expected)
    fast = speed_up_training(block)
    assert_close(values_and_gradients(fast, x), expected)
    assert_close(values_and_gradients(fast, LAYOUTS["channels-last"](x)), expected)


@pytest.mark.parametrize("norm", ["group", None, "own"])
@pytest.mark.parametrize(
    "case", [c for c in MAIN_CASES if "norm" in signature(c.block).parameters], ids=str
)
def test_other_norms(case, norm):
    if norm == "own":
        eps = 1e-3 if case.block in (Res2Unit, DenseBlock) else 1e-5  # as their twins have
        norm = partial(nn.GroupNorm, 1, eps=eps)
    block = redraw(case.build(norm=norm, dtype=torch.float64))
    x = case.input(dtype=torch.float64)
    kinds = {type(part) for part in block.modules() if "Norm" in type(part).__name__}
    assert kinds - {rsdet_blocks.ConvNormAct} == ({nn.GroupNorm} if norm else set())
    assert_close(block(x), case.run_twin(block, x))
    assert_close(fuse(block)(x), block(x))


def test_a_new_block_learns_from_one_image(case, device):
    block = case.build(device=device)
    if case.options.get("residual"):  # the first step opens its gain
        block(case.input(batch=1, device=device)).sin().sum().backward()
        torch.optim.SGD(block.parameters(), 0.1).step()
    _, *gradients = values_and_gradients(block, case.input(batch=1, device=device))
    for name, gradient in zip(["input", *dict(block.named_parameters())], gradients, strict=True):
        assert gradient.isfinite().all(), name
        # BatchNorm cancels a bias before it, and the routing of a lone expert.
        assert gradient.any() or "bias" in name or case.options.get("num_experts") == 1, name


def test_fused_equals_unfused_and_leaves_it_alone(case, device):
    block, x = case.trained(device=device).train(), case.input(device=device)
    before = copy.deepcopy(block.state_dict())
    fused = fuse(block)
    twice = fuse(fused)

    assert_same_state(block.state_dict(), before)
    assert block.training
    assert all(parameter.requires_grad for parameter in block.parameters())
    assert not any(isinstance(part, nn.BatchNorm2d) for part in fused.modules())
    untouched = x.clone()
    assert_close(fused(x), block.eval()(x), rtol=1e-4, atol=1e-5)
    assert torch.equal(twice(x), fused(x))
    assert torch.equal(x, untouched)


def test_the_default_layout_is_kept(case, device):
    """So that the code around a block may call `view`."""
    block, x = case.trained(device=device), case.input(device=device)
    assert block(x).is_contiguous()
    assert fuse(block)(x).is_contiguous()
    if device == "cpu":
        y = fuse(block)(LAYOUTS["channels-last"](x))
        assert y.stride(1) == 1 or getattr(block, "groups", 1) > 1


@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last], ids=str)
def test_fused_in_any_layout_and_precision(case, device, weights):
    block, x = case.trained(device=device), case.input(height=12, width=9, device=device)
    fused, expected = fuse(block).to(memory_format=weights), block(x)
    tolerances = {torch.bfloat16: 0.02, torch.float16: 0.02 / 3}
    if device == "cpu" and torch.__version__ < "2.5":  # which lacks fp16 operators there
        del tolerances[torch.float16]
    for laid_out in (x, *(lay_out(x) for lay_out in LAYOUTS.values())):
        assert_close(fused(laid_out), expected, rtol=1e-4, atol=1e-5)
        for dtype, tolerance in tolerances.items():
            with torch.autocast(device, dtype):
                assert relative_error([fused(laid_out.to(dtype))], [expected]) < tolerance


def test_the_next_layer_may_work_in_place(case):
    block, x = case.trained(), case.input(height=4, width=4)
    in_place = values_and_gradients(block, x, lambda x: block(x).relu_())
    assert_close(in_place, values_and_gradients(block, x, lambda x: block(x).relu()))


def test_an_empty_batch(case):
    block, x = case.trained(), case.input()
    assert block(x[:0]).shape == fuse(block)(x[:0]).shape == block(x)[:0].shape
    block(x.requires_grad_()[:0]).sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("prepare", [lambda block: block, fuse], ids=["plain", "fused"])
def test_round_trips(case, device, prepare):
    block, x = prepare(case.trained(device=device)), case.input(device=device)
    loaded = prepare(case.build(device=device).eval())
    loaded.load_state_dict(block.state_dict())
    for twin in (loaded, pickle.loads(pickle.dumps(block)), copy.deepcopy(block)):
        assert torch.equal(twin(x), block(x))


def test_built_without_memory_then_reset(case):
    block = case.build(device="meta").to_empty(device="cpu")
    for tensor in block.state_dict().values():
        tensor.fill_(torch.nan if tensor.is_floating_point() else -1)
    block.reset_parameters()
    assert all(tensor.isfinite().all() for tensor in block.state_dict().values())


def test_wrong_input_is_named(case):
    block = case.build()
    with pytest.raises(ValueError, match=rf"{case.block.__name__} expects .*8.*got \(.*7"):
        block(case.input(channels=7))
    with pytest.raises(TypeError, match="got a list"):
        block([case.input()])
    if not case.on_tokens:
        with pytest.raises(ValueError, match=r"\(batch, 8, height, width\), got \(8, 8, 8\)"):
            block(torch.zeros(8, 8, 8))


@pytest.mark.parametrize("width", [0, -4, 8.0, "8", True])
def test_wrong_width_is_named(case, width):
    with pytest.raises((TypeError, ValueError), match=r"in_channels|num_features"):
        case.build(in_channels=width)
    if not case.keeps_width:
        with pytest.raises((TypeError, ValueError), match="out_channels"):
            case.build(out_channels=width)
