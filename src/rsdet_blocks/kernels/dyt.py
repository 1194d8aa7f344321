"""γ·tanh(α·x) + β over the last axis, in one pass each way."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from rsdet_blocks.kernels.launching import launch, partial_sums, result_type

ROWS, COLUMNS = 16, 128
STEPS = 8  # tiles that one backward program sums, which keeps the partial sums few


@triton.jit
def _tanh(x):
    return 2 / (1 + tl.exp(-2 * x)) - 1


@triton.jit
def forward_kernel(
    x_ptr, alpha_ptr, weight_ptr, bias_ptr, y_ptr, rows, columns,
    WIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(columns, COLUMNS)
    row = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    column = program % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at, inside = row * columns + column, (row < rows) & (column < columns)
    weight = tl.load(weight_ptr + column, column < columns).to(WIDE)
    bias = tl.load(bias_ptr + column, column < columns).to(WIDE)
    x = tl.load(x_ptr + at, inside).to(WIDE)
    tl.store(y_ptr + at, weight * _tanh(tl.load(alpha_ptr).to(WIDE) * x) + bias, inside)


@triton.jit
def backward_kernel(
    x_ptr, alpha_ptr, weight_ptr, dy_ptr, dx_ptr, sums_ptr, rows, columns,
    WIDE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(columns, COLUMNS)
    band, column = program // across, program % across * COLUMNS + tl.arange(0, COLUMNS)
    alpha = tl.load(alpha_ptr).to(WIDE)
    weight = tl.load(weight_ptr + column, column < columns, other=0).to(WIDE)[None, :]
    d_alpha = tl.zeros((ROWS, COLUMNS), WIDE)
    d_weight = tl.zeros((ROWS, COLUMNS), WIDE)
    d_bias = tl.zeros((ROWS, COLUMNS), WIDE)
    for step in range(STEPS):
        row = (band * STEPS + step) * ROWS + tl.arange(0, ROWS)[:, None]
        at, inside = row * columns + column[None, :], (row < rows) & (column[None, :] < columns)
        x = tl.load(x_ptr + at, inside, other=0).to(WIDE)
        dy = tl.load(dy_ptr + at, inside, other=0).to(WIDE)
        squashed = _tanh(alpha * x)
        d_scaled = dy * weight * (1 - squashed * squashed)
        tl.store(dx_ptr + at, d_scaled * alpha, inside)
        d_alpha += d_scaled * x
        d_weight += dy * squashed
        d_bias += dy
    sums = sums_ptr + band * 3 * columns + column
    tl.store(sums, tl.sum(d_alpha, 0), column < columns)
    tl.store(sums + columns, tl.sum(d_weight, 0), column < columns)
    tl.store(sums + 2 * columns, tl.sum(d_bias, 0), column < columns)


def _empty_result(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x.new_empty(x.shape, dtype=result_type(x, alpha, weight, bias))


@torch.library.custom_op("rsdet_blocks::dynamic_tanh", mutates_args=())
def dynamic_tanh(x: Tensor, alpha: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y, columns = _empty_result(x, alpha, weight, bias), x.shape[-1]
    rows = x.numel() // columns
    programs = triton.cdiv(rows, ROWS) * triton.cdiv(columns, COLUMNS)
    inputs = (tensor.contiguous() for tensor in (x, alpha, weight, bias))
    launch(forward_kernel, programs, *inputs, y, rows, columns, ROWS=ROWS, COLUMNS=COLUMNS)
    return y


def _empty_gradients(x: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    bands = (x.numel() // x.shape[-1] + ROWS * STEPS - 1) // (ROWS * STEPS)
    return x.new_empty(x.shape), partial_sums(x, bands, 3, x.shape[-1])


@torch.library.custom_op("rsdet_blocks::dynamic_tanh_backward", mutates_args=())
def _backward(x: Tensor, alpha: Tensor, weight: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
    (dx, sums), columns = _empty_gradients(x), x.shape[-1]
    inputs = (tensor.contiguous() for tensor in (x, alpha, weight, dy))
    arguments = *inputs, dx, sums, x.numel() // columns, columns
    programs = len(sums) * triton.cdiv(columns, COLUMNS)
    launch(backward_kernel, programs, *arguments, ROWS=ROWS, COLUMNS=COLUMNS, STEPS=STEPS)
    return dx, sums


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])  # tanh is cheaper to repeat than to read


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
    dx, sums = _backward(*ctx.saved_tensors, dy)
    d_alpha, d_weight, d_bias = sums.sum(dim=0)
    return dx, d_alpha.sum(dim=0, keepdim=True), d_weight, d_bias


dynamic_tanh.register_fake(_empty_result)
_backward.register_fake(_empty_gradients)
dynamic_tanh.register_autograd(_gradients, setup_context=_save)
