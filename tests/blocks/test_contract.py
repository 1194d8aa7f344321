"""What every block promises, in eager mode."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import rsdet_blocks
from rsdet_blocks import DyT, HybridEncoder, fuse
from tests.blocks.cases import CASES
from tests.helpers import assert_same_state

LAYOUTS = {
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
    "sliced": lambda x: x.repeat_interleave(2, dim=3)[..., ::2],
    "sliced_channels_last": lambda x: (
        x.repeat(1, 2, 1, 1).contiguous(memory_format=torch.channels_last).chunk(2, dim=1)[1]
    ),
}


def values_and_gradients(block, x, run=None):
    x = x.detach().requires_grad_()
    y = (run or block)(x)
    weights = torch.arange(y.numel(), device=y.device).sin().view(y.shape)
    return y, *torch.autograd.grad((y * weights).sum(), [x, *block.parameters()])


def relative_error(actual, expected):
    actual, expected = (torch.cat([t.float().flatten() for t in ts]) for ts in (actual, expected))
    return (actual - expected).norm() / expected.norm()


def autocast(device, dtype):
    if device == "cpu" and dtype is torch.float16 and torch.__version__ < "2.5":
        pytest.skip("this torch lacks fp16 operators on the CPU")
    return torch.autocast(device, dtype)


def test_every_public_block_has_a_case():
    public = {value for value in vars(rsdet_blocks).values() if isinstance(value, type)}
    assert public - {HybridEncoder} == {case.block for case in CASES}  # the neck takes a list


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
    assert y.shape == (
        x.shape if case.keeps_width else (batch, out_channels, *map(case.side, sides))
    )
    assert_close(y, case.run_twin(block, x))
    assert_close(fuse(block)(x), y)


@pytest.mark.parametrize("training", [False, True])
def test_equals_its_twin_in_values_and_gradients(case, device, training):
    block = case.trained(8, 8, device=device, dtype=torch.float64).train(training)
    x = case.input(device=device, dtype=torch.float64)
    expected = values_and_gradients(block, x, lambda x: case.run_twin(block, x))
    assert_close(values_and_gradients(block, x), expected)


def test_gradcheck(case, device):
    block = case.trained(device=device, dtype=torch.float64).train()
    names, parameters = zip(*block.named_parameters(), strict=True)

    def run(x, *values):
        return torch.func.functional_call(block, dict(zip(names, values, strict=True)), x)

    x = case.input(device=device, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, (x, *parameters), fast_mode=True, nondet_tol=1e-9)


def test_a_new_block_learns_from_one_image(case, device):
    block = case.build(device=device)
    _, *gradients = values_and_gradients(block, case.input(batch=1, device=device))
    for name, gradient in zip(["input", *dict(block.named_parameters())], gradients, strict=True):
        assert gradient.isfinite().all(), name
        # BatchNorm cancels a bias before it, and the routing of a lone expert.
        assert gradient.any() or "bias" in name or case.options.get("num_experts") == 1, name


def test_no_image_depends_on_its_batch_mates(case, device):
    block, x = case.trained(device=device), case.input(batch=3, device=device)
    assert_close(block(x), torch.cat([block(image) for image in x.split(1)]), rtol=1e-4, atol=1e-5)


def test_fused_equals_unfused_and_leaves_it_alone(case, device):
    block, x = case.trained(device=device).train(), case.input(device=device)
    before = copy.deepcopy(block.state_dict())
    fused = fuse(block)
    twice = fuse(fused)

    assert_same_state(block.state_dict(), before)
    assert block.training
    assert all(parameter.requires_grad for parameter in block.parameters())
    assert not any(isinstance(part, nn.BatchNorm2d) for part in fused.modules())
    for weight in fused.parameters():
        assert weight.ndim != 4 or weight.is_contiguous(memory_format=torch.channels_last)
    untouched = x.clone()
    assert_close(fused(x), block.eval()(x), rtol=1e-4, atol=1e-5)
    assert torch.equal(twice(x), fused(x))
    assert torch.equal(x, untouched)


def test_output_keeps_the_layout_of_the_input(case, device):
    block, x = case.trained(device=device), case.input(device=device)
    assert block(x).is_contiguous()
    assert fuse(block)(x).is_contiguous()
    if device == "cpu":
        y = fuse(block)(LAYOUTS["channels_last"](x))
        assert y.stride(1) == 1 or case.options.get("groups", 1) > 1


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last], ids=str)
def test_memory_layouts(case, device, layout, weights):
    block, x = case.trained(device=device).train(), case.input(device=device)
    expected = values_and_gradients(block, x)
    block.to(memory_format=weights)
    x = LAYOUTS[layout](x)
    assert_close(values_and_gradients(block, x), expected, rtol=1e-3, atol=1e-4)
    assert_close(fuse(block)(x), block.eval()(x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layout", [None, "channels_last", "sliced"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 0.06), (torch.float16, 0.02)], ids=["bf16", "fp16"]
)
def test_autocast(case, device, layout, dtype, tolerance):
    block, x = case.trained(device=device), case.input(height=12, width=9, device=device)
    expected_y, *expected_gradients = values_and_gradients(block, x)
    x = LAYOUTS[layout](x) if layout else x

    def run(module):
        return lambda x: autocast(device, dtype)(module)(x)

    y, *gradients = values_and_gradients(block, x, run(block))
    assert relative_error([y], [expected_y]) < tolerance / 3
    assert relative_error([run(fuse(block))(x.to(dtype))], [expected_y]) < tolerance / 3
    assert relative_error(gradients, expected_gradients) < tolerance * 2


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
    if case.block is not DyT:
        with pytest.raises(ValueError, match=r"\(batch, 8, height, width\), got \(8, 8, 8\)"):
            block(torch.zeros(8, 8, 8))


@pytest.mark.parametrize("width", [0, -4, 8.0, "8", True])
def test_wrong_width_is_named(case, width):
    with pytest.raises((TypeError, ValueError), match=r"in_channels|num_features"):
        case.build(in_channels=width)
    if not case.keeps_width:
        with pytest.raises((TypeError, ValueError), match="out_channels"):
            case.build(out_channels=width)
