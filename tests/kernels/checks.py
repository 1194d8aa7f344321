"""The kernels against the blocks' slow twins. `test_kernels.py` runs these, in a fresh process."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from rsdet_blocks import EUCB, FCM, DyT, DyT2d, fuse, kernels, use_kernels
from rsdet_blocks.testing import LAYOUTS, relative_error, values_and_gradients
from tests.blocks.cases import MAIN_CASES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = {case.block: case for case in MAIN_CASES}
ALL_LAYOUTS = {"plain": lambda x: x, **LAYOUTS}


class KernelCalls(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += operator.namespace == "rsdet_blocks"
        return operator(*args, **kwargs or {})


def block_and_input(block_class, shape=(2, 8, 5, 4), layout="channels-last", dtype=torch.float64):
    case, place = CASES[block_class], {"device": DEVICE, "dtype": dtype}
    x = ALL_LAYOUTS[layout](case.input(*shape, **place))
    return use_kernels(case.trained(shape[1], shape[1], **place)), x


# Several tiles on each axis, with ragged ends.
@pytest.mark.parametrize(
    ("layout", "shape"),
    [
        *((layout, (2, 8, 5, 4)) for layout in ALL_LAYOUTS),
        ("plain", (1, 9, 17, 17)),
        ("channels-last", (1, 131, 3, 13)),
        ("plain", (3, 2, 1, 1)),
    ],
)
@pytest.mark.parametrize("block_class", [DyT, FCM, EUCB])
def test_equals_the_twin(block_class, layout, shape):
    block, x = block_and_input(block_class, shape, layout)
    expected = values_and_gradients(block, x, lambda x: CASES[block_class].run_twin(block, x))
    with KernelCalls() as calls:
        assert_close(values_and_gradients(block, x), expected)
        assert_close(fuse(block)(x), expected[0])
    assert calls.count == (1 if block_class is EUCB else 3)


def test_dyt2d_on_channels_last_maps():
    block, x = block_and_input(DyT2d)
    with KernelCalls() as calls:
        actual = values_and_gradients(block, x)
    assert calls.count == 2
    assert_close(actual, values_and_gradients(use_kernels(block, False), x))


def test_dyt_saturates_and_takes_an_empty_batch():
    block, x = use_kernels(DyT(2, device=DEVICE)), torch.tensor([[-1e30, 1e30]], device=DEVICE)
    y, dx, *_ = values_and_gradients(block, x)
    assert (y.tolist(), dx.tolist()) == ([[-1, 1]], [[0, 0]])
    assert not values_and_gradients(block, x[:0])[2].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("block_class", [DyT, FCM, EUCB])
def test_autocast(block_class, dtype):
    block, x = block_and_input(block_class, dtype=torch.float32)
    expected = values_and_gradients(block, x)
    actual = values_and_gradients(block, x.to(dtype), torch.autocast(DEVICE, dtype)(block.forward))
    assert relative_error(actual, expected) < 0.06
    with torch.autocast(DEVICE, dtype):
        y, plain = fuse(block)(x.to(dtype)), use_kernels(fuse(block), False)(x.to(dtype))
    assert y.dtype == plain.dtype
    assert relative_error([y], expected[:1]) < 0.02


@pytest.mark.parametrize("block_class", [DyT, FCM, EUCB])
def test_compile_and_export(block_class):
    block, x = block_and_input(block_class, dtype=torch.float32)
    backend = "inductor" if DEVICE == "cuda" else "aot_eager"
    compiled = torch.compile(block, fullgraph=True, backend=backend)
    expected = values_and_gradients(block, x)
    assert_close(values_and_gradients(block, x, compiled.forward), expected, rtol=1e-3, atol=1e-4)
    program = torch.export.export(fuse(block), (x,))
    assert "torch.ops.rsdet_blocks" in program.graph_module.code
    assert_close(program.module()(x), expected[0], rtol=1e-3, atol=1e-4)


def test_the_operators_are_registered_as_they_behave():
    def new(*shape, learns=True):
        return torch.randn(shape, device=DEVICE, requires_grad=learns)

    maps = new(2, 3, 4, 5), new(2, 3, 4, 5)
    torch.library.opcheck(kernels.dynamic_tanh, (new(4, 3), new(1), new(3), new(3)))
    torch.library.opcheck(kernels.gated_sum, (*maps, new(2, 1, 4, 5), new(2, 3, 1, 1)))
    frozen = maps[0].detach(), new(3, 1, 3, 3, learns=False), new(3, learns=False)
    torch.library.opcheck(kernels.upsample_depthwise_relu, frozen)


@pytest.mark.skipif(DEVICE == "cpu", reason="the interpreter would take days")
@pytest.mark.parametrize("block_class", [DyT, FCM, EUCB])
@torch.no_grad()
def test_past_two_to_the_31_elements(block_class):
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB")
    place = {"device": DEVICE, "dtype": torch.float16}
    x = torch.randn(33 if block_class is EUCB else 129, 256, 256, 256, **place)
    vector, weight = torch.randn(256, **place), torch.randn(256, 1, 3, 3, **place)
    run = {
        DyT: lambda x: kernels.dynamic_tanh(x, vector[:1], vector, vector),
        FCM: lambda x: kernels.gated_sum(x, x, x[:, :1], x[:, :, :1, :1]),
        EUCB: lambda x: kernels.upsample_depthwise_relu(x, weight, vector),
    }[block_class]
    assert_close(run(x)[-1:], run(x[-1:]))
