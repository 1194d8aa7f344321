"""DyT. A CPU computes it through tanh(z) = 2σ(2z) − 1, as its sigmoid is several times faster."""

from typing import Any

import torch
from torch import Tensor

from rsdet_blocks.functional.dispatch import (
    eager_on_cpu,
    is_channels_last,
    triton_kernels,
    triton_takes,
)


def dyt(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor, triton: bool = False) -> Tensor:
    """weight·tanh(alpha·x) + bias. `alpha` is (1,), and the other two broadcast to x's shape.

    On a CPU the backward pass keeps only x. With `triton`, CUDA tensors go through a Triton kernel.
    """
    if not torch.jit.is_scripting():
        if triton and triton_takes(x):
            kernels = triton_kernels()
            if weight.shape == x.shape[-1:]:
                return kernels.dynamic_tanh(x, alpha, weight, bias)
            if x.ndim == 4 and weight.shape == (x.shape[1], 1, 1) and is_channels_last(x):
                vectors = weight.flatten(), bias.flatten()
                return kernels.dynamic_tanh(x.movedim(1, -1), alpha, *vectors).movedim(-1, 1)
        # In 16 bits the subtraction would cancel what little there is.
        if eager_on_cpu(x) and alpha.dtype == weight.dtype and weight.element_size() >= 4:
            run = _BySigmoid.apply if torch.is_grad_enabled() else _by_sigmoid
            return run(x, alpha, weight, bias)
    return _formula(x, alpha, weight, bias)


def _formula(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return weight * torch.tanh(alpha * x) + bias


def _by_sigmoid(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = torch.mul(x, alpha + alpha).sigmoid_()
    return torch.addcmul(bias - weight, y, weight, value=2, out=y)


class _BySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, alpha, weight)
        ctx.bias_shape = bias.shape
        return _by_sigmoid(x, alpha, weight, bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        x, alpha, weight = ctx.saved_tensors
        sigmoid = torch.mul(x, alpha + alpha).sigmoid_()  # cheaper to repeat than to keep
        gated, d_bias = dy * sigmoid, dy.sum_to_size(ctx.bias_shape)
        summed = d_bias if ctx.bias_shape == weight.shape else dy.sum_to_size(weight.shape)
        d_weight = 2 * gated.sum_to_size(weight.shape) - summed
        if torch.is_grad_enabled():  # for second derivatives, nothing may be overwritten
            d_scaled = 4 * weight * gated * (1 - sigmoid)
            return d_scaled * alpha, (d_scaled * x).sum()[None], d_weight, d_bias
        d_scaled = gated.addcmul_(gated, sigmoid, value=-1).mul_(4 * weight)
        d_alpha = torch.mul(d_scaled, x, out=sigmoid).sum()[None]
        return d_scaled.mul_(alpha), d_alpha, d_weight, d_bias
