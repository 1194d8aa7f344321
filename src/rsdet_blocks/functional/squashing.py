"""DyT and Derf. In both, `weight` and `bias` are (C,) for the last axis, or (C, 1, 1) for a map.

On a CPU they work in place and bring their own backward passes. DyT then goes through
tanh(z) = 2σ(2z) − 1, as the sigmoid is several times faster there.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rsdet_blocks.functional.dispatch import (
    eager,
    is_channels_last,
    large_on_cpu,
    triton_kernels,
    triton_takes,
)


def dyt(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor, triton: bool = False) -> Tensor:
    """weight·tanh(alpha·x) + bias, for an `alpha` of (1,).

    With `triton`, CUDA tensors go through a Triton kernel.
    """
    if not torch.jit.is_scripting():
        if triton and triton_takes(x):
            kernels = triton_kernels()
            if weight.ndim == 1:
                return kernels.dynamic_tanh(x, alpha, weight, bias)
            if is_channels_last(x):
                vectors = weight.flatten(), bias.flatten()
                return kernels.dynamic_tanh(x.movedim(1, -1), alpha, *vectors).movedim(-1, 1)
        if _has_own_form(x, alpha, weight):
            run = _BySigmoid.apply if torch.is_grad_enabled() else _by_sigmoid
            return run(x, alpha, weight, bias)
    return _dyt(x, alpha, weight, bias)


def derf(x: Tensor, alpha: Tensor, shift: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """weight·erf(alpha·x + shift) + bias, for an `alpha` and a `shift` of (1,)."""
    if not torch.jit.is_scripting():
        if _has_own_form(x, alpha, weight):
            if torch.is_grad_enabled():
                return _Erf.apply(x, alpha, shift, weight, bias)
            return _scale_(_line(x, alpha, shift).erf_(), weight, bias)
    return _derf(x, alpha, shift, weight, bias)


def _dyt(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return weight * torch.tanh(alpha * x) + bias


def _derf(x: Tensor, alpha: Tensor, shift: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return weight * torch.erf(alpha * x + shift) + bias


def _has_own_form(x: Tensor, alpha: Tensor, weight: Tensor) -> bool:
    """Not with weights of 16 bits, in which DyT's subtraction would cancel what little there is."""
    pays = large_on_cpu(x) if torch.is_grad_enabled() else eager(x) and x.is_cpu
    return pays and alpha.dtype == weight.dtype and weight.element_size() >= 4 and not x.is_nested


def _line(x: Tensor, alpha: Tensor, shift: Tensor) -> Tensor:
    return torch.add(shift, x, alpha=alpha.item())  # in one pass


def _scale_(y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """In place. `addcmul` is vectorised only along the weights."""
    return torch.addcmul(bias, y, weight, out=y) if weight.ndim == 1 else y.mul_(weight).add_(bias)


def _by_sigmoid(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _scale_(torch.mul(x, alpha + alpha).sigmoid_(), weight + weight, bias - weight)


class _BySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return _by_sigmoid(*inputs)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            return _differentiable(_dyt, ctx.saved_tensors, dy)
        x, alpha, weight, _ = ctx.saved_tensors
        x = x.to(dy.dtype)
        sigmoid = torch.mul(x, alpha + alpha).sigmoid_()  # cheaper to repeat than to keep
        by_sigmoid, d_bias = _sums(dy, sigmoid, weight)
        slope = torch.ops.aten.sigmoid_backward.grad_input(dy, sigmoid, grad_input=sigmoid)
        factor = 4 * weight
        d_alpha = (_sums(slope, x, weight)[0] * factor).sum()[None]
        return slope.mul_(factor * alpha), d_alpha, 2 * by_sigmoid - d_bias, d_bias


class _Erf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        x, alpha, shift, weight, bias = inputs
        curve = _line(x, alpha, shift).erf_()
        ctx.save_for_backward(*inputs, curve)
        return torch.mul(curve, weight).add_(bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, curve = ctx.saved_tensors
        if torch.is_grad_enabled():
            return _differentiable(_derf, inputs, dy)
        x, alpha, shift, weight, _ = inputs
        x = x.to(dy.dtype)
        z = _line(x, alpha, shift)
        slope = z.mul_(z).mul_(-1 / math.log(2)).exp2_().mul_(dy)  # exp2 is faster than exp
        factor = 2 / math.sqrt(math.pi) * weight
        d_alpha, d_shift = ((each * factor).sum()[None] for each in _sums(slope, x, weight))
        return slope.mul_(factor * alpha), d_alpha, d_shift, *_sums(dy, curve, weight)


def _sums(a: Tensor, b: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Σ a·b and Σ a for each feature, in one pass.

    They are the gradients of a BatchNorm's weight and bias, at a mean of 0 and a spread of 1.
    """
    if weight.ndim == 1:
        a, b = a.reshape(-1, len(weight)), b.reshape(-1, len(weight))
    layout = torch.channels_last if b.ndim == 4 and is_channels_last(b) else torch.contiguous_format
    a, b = a.contiguous(memory_format=layout), b.contiguous(memory_format=layout)
    statistics = b.new_zeros(len(weight)), b.new_ones(len(weight))
    _, products, sums = torch.ops.aten.native_batch_norm_backward(
        a, b, None, None, None, *statistics, True, 0, [False, True, True]
    )
    return products.view_as(weight), sums.view_as(weight)


def _differentiable(
    formula: Callable[..., Tensor], inputs: Any, dy: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradients through the formula itself, for second derivatives."""
    learning = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(formula(*inputs), learning, dy, create_graph=True))
    return tuple(next(found) if tensor.requires_grad else None for tensor in inputs)
