"""Convolutions as matrix products, for graphs and for FLOP counters."""

import torch
import torch.nn.functional as F
from torch import Tensor


def patches(
    x: Tensor, size: list[int], stride: list[int], padding: list[int], dilation: list[int]
) -> Tensor:
    """(B, C, taps, H', W'): the cells that a convolution would read for each of its outputs.

    These slices suit any batch and any sides. `F.unfold` is exported as a far slower gather.
    """
    padded = F.pad(x, [padding[1], padding[1], padding[0], padding[0]])
    cells: list[Tensor] = []
    for rows in _shifted(padded, 2, size[0], stride[0], dilation[0]):
        cells += _shifted(rows, 3, size[1], stride[1], dilation[1])
    return torch.stack(cells, dim=2)


def _shifted(x: Tensor, axis: int, size: int, stride: int, dilation: int) -> list[Tensor]:
    stride = len([0] * stride)  # a plain number, since torch 2.4 can't slice by a symbol
    views: list[Tensor] = []
    for tap in range(size):
        start, end = tap * dilation, (tap + 1 - size) * dilation if tap + 1 < size else None
        views.append(x[:, :, start:end:stride] if axis == 2 else x[:, :, :, start:end:stride])
    return views


def times_patches(kernels: Tensor, cells: Tensor) -> Tensor:
    """Convolve, given `patches` and kernels of (B or 1, groups, a group's outputs, fan-in)."""
    batch, height, width = cells.shape[0], cells.shape[3], cells.shape[4]
    _, groups, outputs, fan_in = kernels.shape
    y = torch.matmul(kernels, cells.reshape(batch, groups, fan_in, height * width))
    return y.reshape(batch, groups * outputs, height, width)
