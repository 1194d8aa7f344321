"""Checking any module against the part of our blocks' contract that needs no twin."""

import copy
import warnings
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, nn
from torch.testing import assert_close

from rsdet_blocks.checks import check_int

Check = Callable[[nn.Module, Tensor], None]

LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(2, 3).contiguous().transpose(2, 3),
    "sliced": lambda x: x.repeat_interleave(2, dim=3)[..., ::2],
    "sliced channels-last": lambda x: (
        x.repeat(1, 2, 1, 1).contiguous(memory_format=torch.channels_last).chunk(2, dim=1)[1]
    ),
}


def check_block(
    make: Callable[[int], nn.Module],
    channels: int = 32,
    *,
    size: tuple[int, int] = (12, 10),
    device: torch.device | str = "cpu",
    skip: Collection[str] = (),
) -> None:
    """Try a block as a detector would use it, and raise an AssertionError with all that failed.

    Args:
        make: A class or function that builds the block from a number of channels. The block takes
            one (batch, channels, height, width) map and returns one map.
        channels: The width to try.
        size: The height and width to try. The check of shapes also tries odd sides.
        device: Where to run it.
        skip: Checks to leave out: "shapes", "gradients", "layouts", "autocast",
            "batch independence", "tracing" or "export".

    >>> check_block(lambda channels: nn.Conv2d(channels, channels, 3, padding=1), skip=["export"])
    """
    if isinstance(make, nn.Module) or not callable(make):
        raise TypeError(f"make must build the block from its channels, as a class does; got {make}")
    if unknown := set([skip] if isinstance(skip, str) else skip) - set(_CHECKS):
        raise ValueError(f"skip may name {', '.join(_CHECKS)}; got {unknown.pop()!r}")
    shape = (check_int("channels", channels), *(check_int("size", side) for side in size))

    failures, first = [], None
    gpus = [torch.device(device)] if torch.device(device).type == "cuda" else []
    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    with torch.random.fork_rng(gpus), torch.enable_grad(), exact, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.*deprecated")
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # the results are compared
        torch.manual_seed(0)
        block, x = _as_if_trained(make(channels)).to(device), torch.randn(3, *shape).to(device)
        for name, check in _CHECKS.items():
            try:
                if name not in skip:
                    check(copy.deepcopy(block).eval(), x.clone())
            except Exception as error:
                first = first or error
                cause = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
                failures.append(f"- {name}: {cause}{' '.join(str(error).split())[:400]}")
    if failures:
        raise AssertionError("\n".join([f"{type(block).__name__} failed:", *failures])) from first


def values_and_gradients(
    block: nn.Module, x: Tensor, run: Callable[[Tensor], Tensor] | None = None
) -> list[Tensor]:
    """The output of `run` or the block, then gradients for the input and each parameter."""
    x = x.detach().requires_grad_()
    y = (run or block)(x)
    weights = torch.arange(y.numel(), device=y.device).sin().view(y.shape)
    learning = [x, *(p for p in block.parameters() if p.requires_grad)]
    return [y, *torch.autograd.grad((y * weights).sum(), learning, materialize_grads=True)]


def kept_bytes(block: nn.Module, *inputs: Any) -> int:
    """The memory that a forward pass keeps for the backward pass, beyond the block's weights."""
    kept: set[torch.UntypedStorage] = set()  # views share one; a tensor subclass's has no address

    def note(tensor: Tensor) -> Tensor:
        kept.add(tensor.untyped_storage())
        return tensor.detach()

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        block(*inputs)
    kept -= {tensor.untyped_storage() for tensor in (*block.parameters(), *block.buffers())}
    return sum(storage.nbytes() for storage in kept)


def relative_error(actual: list[Tensor], expected: list[Tensor]) -> float:
    a, b = (torch.cat([t.detach().float().flatten() for t in side]) for side in (actual, expected))
    return ((a - b).norm() / b.norm().clamp(min=1e-12)).item()


@torch.no_grad()
def _as_if_trained(block: nn.Module) -> nn.Module:
    """A branch whose weights start at zero would hide its faults."""
    if not isinstance(block, nn.Module):
        raise TypeError(f"make must return a torch.nn.Module, got a {type(block).__name__}")
    for parameter in block.parameters():
        if parameter.requires_grad and not parameter.any():
            parameter.normal_(std=0.2)
    return block


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def _require_equal(actual: Tensor, expected: Tensor, problem: str) -> None:
    _require(
        actual.shape == expected.shape and relative_error([actual], [expected]) < 1e-4, problem
    )


def _shapes(block: nn.Module, x: Tensor) -> None:
    odd = nn.functional.pad(x, (0, 3, 0, 1))
    widths = set()
    for training, given in ((False, x), (False, x[:1]), (False, odd), (True, x), (True, x[:1])):
        case = f"an input of shape {tuple(given.shape)} in {'train' if training else 'eval'} mode"
        argument = given.clone()
        try:
            y = block.train(training)(argument)
        except Exception as error:
            raise AssertionError(f"{case} raises {type(error).__name__}: {error}") from error
        _require(isinstance(y, Tensor), f"it returns a {type(y).__name__}, and not one tensor")
        _require(y.ndim == 4 and len(y) == len(given), f"{case} gives {tuple(y.shape)}")
        _require(y.isfinite().all(), f"{case} gives NaN or infinity")
        _require(torch.equal(argument, given), "it overwrites its input")
        widths.add(y.shape[1])
    _require(len(widths) == 1, "the output's width depends on the input's size")


def _gradients(block: nn.Module, x: Tensor) -> None:
    learning = {name: p for name, p in block.named_parameters() if p.requires_grad}
    block.train()(x.requires_grad_()).sin().sum().backward()
    for name, tensor in {"the input": x, **learning}.items():
        _require(tensor.grad is not None, f"no gradient reaches {name}")
        assert tensor.grad is not None
        _require(tensor.grad.isfinite().all(), f"the gradient of {name} is NaN or infinite")

    def run(x: Tensor, *values: Tensor) -> Tensor:
        return torch.func.functional_call(block, dict(zip(learning, values, strict=True)), (x,))

    block.double().eval()
    inputs = [tensor.detach().double().requires_grad_() for tensor in (x, *learning.values())]
    # One random direction, since gradcheck works out a whole Jacobian to describe a failure.
    steps, weights = [torch.randn_like(t) for t in inputs], torch.randn_like(run(*inputs))
    gradients = torch.autograd.grad(run(*inputs), inputs, weights, materialize_grads=True)
    slopes = [(gradient * step).sum() for gradient, step in zip(gradients, steps, strict=True)]
    ahead, behind = (
        run(*(t + distance * step for t, step in zip(inputs, steps, strict=True)))
        for distance in (1e-8, -1e-8)
    )
    error = ((ahead - behind) * weights).sum() / 2e-8 - sum(slopes)
    _require(
        error.abs() <= 1e-3 * sum(slope.abs() for slope in slopes),
        "they differ from finite differences in fp64, as after a detach() or a cast to fp32",
    )


def _layouts(block: nn.Module, x: Tensor) -> None:
    y, *gradients = values_and_gradients(block, x)
    for weights in (torch.contiguous_format, torch.channels_last):
        for parameter in (p for p in block.parameters() if p.ndim == 4):
            parameter.data = parameter.data.to(memory_format=weights)
        for name, lay_out in LAYOUTS.items():
            other, *others = values_and_gradients(block, lay_out(x))
            _require_equal(other, y, f"a {name} input gives other values")
            _require(relative_error(others, gradients) < 1e-3, f"a {name} input: other gradients")


def _autocast(block: nn.Module, x: Tensor) -> None:
    y, *gradients = values_and_gradients(block, x)
    tolerances = {torch.bfloat16: 0.02, torch.float16: 0.02 / 3}
    if x.is_cpu and torch.__version__ < "2.5":  # which lacks fp16 operators there
        del tolerances[torch.float16]
    for dtype, tolerance in tolerances.items():
        run = torch.autocast(x.device.type, dtype)(lambda x: block(x))
        for given in (x, LAYOUTS["channels-last"](x).to(dtype)):
            low, *others = values_and_gradients(block, given, run)
            errors = relative_error([low], [y]), relative_error(others, gradients)
            _require(
                errors[0] < tolerance and errors[1] < 6 * tolerance,
                f"in {dtype} the output is {errors[0]:.1%} off, and the gradients {errors[1]:.1%}",
            )


def _batch_independence(block: nn.Module, x: Tensor) -> None:
    x = x + torch.arange(len(x), device=x.device)[:, None, None, None]  # images unlike each other
    _require_equal(block(x), block(x), "in eval mode two calls give different results")
    alone = torch.cat([block(image) for image in x.split(1)])
    _require_equal(block(x), alone, "in eval mode an image's result depends on the other images")


def _tracing(block: nn.Module, x: Tensor) -> None:
    graphs = {
        "torch.fx": torch.fx.symbolic_trace(nn.Sequential(block)),  # as a part of a model
        "torch.jit.trace": torch.jit.trace(block, x[:2], check_trace=False),
    }
    for name, graph in graphs.items():
        _require_equal(graph(x), block(x), f"the graph of {name} gives other values")


def _export(block: nn.Module, x: Tensor) -> None:
    batch = {0: torch.export.Dim("batch", max=1024)}
    program = torch.export.export(block, (x[:2].clone(),), dynamic_shapes=(batch,)).module()
    assert_close(program(x), block(x), rtol=1e-3, atol=1e-4)


_CHECKS: dict[str, Check] = {
    "shapes": _shapes,
    "gradients": _gradients,
    "layouts": _layouts,
    "autocast": _autocast,
    "batch independence": _batch_independence,
    "tracing": _tracing,
    "export": _export,
}
