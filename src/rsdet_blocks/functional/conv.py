"""A convolution that avoids the slow cases of torch's own on a CPU.

- Wider than 3, a depthwise kernel's gradient takes up to 25 times as long as the forward pass. That
  gradient is itself a depthwise convolution, of the input by the output's gradient.
- In 16 bits, depthwise gradients are slow at a stride too. Ours are computed in fp32.
- A depthwise convolution is ten times slower with wide padding than on a map that is padded first.
- In bf16, with AVX-512, one that is 15 wide or more never returns from a wide channels-last map of
  up to 16 channels. Ours is computed in fp32.
- With AVX2, the gradient of a dense kernel on channels-last maps takes up to five times as long as
  the forward pass. A matrix product over patches, in bands that fit the cache, takes little longer.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.functional.dispatch import (
    eager,
    is_channels_last,
    large_on_cpu,
    matmul_is_wrapped,
)
from rsdet_blocks.functional.patches import patches, times_patches

_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
_BAND = 2**19  # values
_WIDEST_PADDING = 5

Pair = tuple[int, int]


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """`F.conv2d`, with two numbers for each of stride, padding and dilation."""
    if not torch.jit.is_scripting():
        if matmul_is_wrapped():
            cells = patches(x, [*weight.shape[2:]], stride, padding, dilation)
            y = times_patches(weight.reshape(1, groups, -1, weight[0].numel()), cells)
            return y if bias is None else y + bias[:, None, None]
        if (large_on_cpu(x) or may_hang(x, weight, groups)) and x.ndim == 4:
            return _on_cpu(x, weight, bias, stride, padding, dilation, groups)
    return F.conv2d(x, weight, bias, stride, padding, dilation, groups)


def side_by_side(x: Tensor) -> Tensor:
    """(1, B·C, H, W): the images' channels as those of one image, in the same layout."""
    _, _, height, width = x.shape
    if is_channels_last(x):
        return x.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
    return x.reshape(1, -1, height, width)


def may_hang(x: Tensor, weight: Tensor, groups: int) -> bool:
    """Whether this may be the case in bf16 from which oneDNN never returns."""
    if not (1 < groups <= 16 and eager(x) and weight.shape[3] >= 15 and x.shape[-1] > 16):
        return False
    return x.is_cpu and x.numel() > 0 and _result_dtype(x, weight) == torch.bfloat16


def _result_dtype(x: Tensor, weight: Tensor) -> torch.dtype:
    autocast = torch.is_autocast_enabled("cpu") and weight.dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if autocast else x.dtype


def _on_cpu(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    stride, _, dilation, groups = geometry
    if weight.requires_grad and torch.is_grad_enabled():
        (outputs, inputs, height, width), dtype = weight.shape, _result_dtype(x, weight)
        if groups == outputs > inputs == 1:
            own = width > 3 or (dtype.itemsize < 4 and max(stride) > 1)
        else:
            dense = groups == max(dilation) == 1 and height * width > 1
            own = _AVX2 and dense and dtype.itemsize >= 4 and is_channels_last(x)
        if own:
            return _Convolution.apply(x, weight, bias, geometry, dtype)
    if may_hang(x, weight, groups):
        return _in_fp32(x, weight, bias, *geometry).bfloat16()
    return _convolve(x, weight, bias, *geometry)


def _in_fp32(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        bias = None if bias is None else bias.float()
        return _convolve(x.float(), weight.float(), bias, *geometry)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    stride, (rows, columns), dilation, groups = geometry
    slow = max(dilation) > 1 or not is_channels_last(x)
    if weight.shape[1] == 1 and columns > _WIDEST_PADDING and slow:
        padded = F.pad(x, (columns, columns, rows, rows))
        return F.conv2d(padded, weight, bias, stride, 0, dilation, groups)
    return F.conv2d(x, weight, bias, *geometry)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Any, dtype: torch.dtype
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        if dtype.itemsize >= 4:
            return _convolve(x, weight, bias, *geometry)
        return _in_fp32(x, weight, bias, *geometry).to(dtype)

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        dtype = torch.promote_types(dy.dtype, torch.float32)
        x, weight, dy = (tensor.to(dtype) for tensor in (*ctx.saved_tensors, dy))
        *sizes, groups = ctx.geometry
        dx = _input_gradient(x, dy, weight, *ctx.geometry) if ctx.needs_input_grad[0] else None
        gradient = _dense_gradient if groups == 1 else _depthwise_gradient
        d_bias = dy.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        return dx, gradient(x, dy, weight.shape[2:], *sizes), d_bias, None, None


def _input_gradient(x: Tensor, dy: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
    stride, _, dilation, groups = geometry
    if max(dilation) > max(stride) == 1 and dy.shape == x.shape:  # depthwise; torch's own is slow
        return _convolve(dy, weight.flip(2, 3), None, *geometry)
    rest = False, [0, 0], groups, [True, False, False]
    return torch.ops.aten.convolution_backward(dy, x, weight, None, *geometry[:3], *rest)[0]


def _depthwise_gradient(
    x: Tensor, dy: Tensor, size: Sequence[int], stride: Pair, padding: Pair, dilation: Pair
) -> Tensor:
    """Each channel of each image is one group. Stride and dilation change places."""
    kernels = dy.contiguous().flatten(0, 1)[:, None]
    each = _convolve(side_by_side(x), kernels, None, dilation, padding, stride, len(kernels))
    return each[0, :, None, : size[0], : size[1]].unflatten(0, x.shape[:2]).sum(0)


def _dense_gradient(
    x: Tensor, dy: Tensor, size: Sequence[int], stride: Pair, padding: Pair, _: Pair
) -> Tensor:
    padded = F.pad(x.movedim(1, -1), (0, 0, padding[1], padding[1], padding[0], padding[0]))
    patches = padded.unfold(1, size[0], stride[0]).unfold(2, size[1], stride[1]).movedim(3, -1)
    outputs, fan_in = dy.shape[1], patches[0, 0, 0].numel()
    rows = max(1, max(_BAND, outputs * fan_in) // patches[:, 0].numel())
    total = None
    for above, below in zip(dy.movedim(1, -1).split(rows, 1), patches.split(rows, 1), strict=True):
        factors = above.flatten(0, 2).T, below.reshape(-1, fan_in)
        total = torch.mm(*factors) if total is None else total.addmm_(*factors)
    assert total is not None
    return total.view(outputs, *size, -1).movedim(-1, 1)
