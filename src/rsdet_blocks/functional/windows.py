"""Operators on fixed windows of a map."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.functional.conv import may_hang
from rsdet_blocks.functional.dispatch import eager, is_channels_last, large_on_cpu


def space_to_depth(x: Tensor) -> Tensor:
    """(B, 4·C, ⌈H / 2⌉, ⌈W / 2⌉): the four pixels of each 2×2 patch in rows, each with its C."""
    margins = [0, x.shape[3] % 2, 0, x.shape[2] % 2]
    if not torch.jit.is_scripting():
        if eager(x):
            x = F.pad(x, margins) if any(margins) else x
            if is_channels_last(x):
                return _phases(x).permute(0, 4, 5, 1, 2, 3).flatten(3).permute(0, 3, 1, 2)
            return _phases(x).contiguous().flatten(1, 3)
    return _phases(F.pad(x, margins)).flatten(1, 3)


def _phases(x: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    return x.reshape(batch, channels, height // 2, 2, width // 2, 2).permute(0, 3, 5, 1, 2, 4)


def pixel_shuffle(x: Tensor, scale: int) -> Tensor:
    """`F.pixel_shuffle`, whose own gradient fails on an empty batch, as of a mask head's boxes."""
    if not torch.jit.is_scripting():
        if eager(x) and x.shape[0] == 0:
            return x.reshape(0, x.shape[1] // scale**2, scale * x.shape[2], scale * x.shape[3])
    return F.pixel_shuffle(x, scale)


def global_mean(x: Tensor) -> Tensor:
    """(B, C): the mean of each channel of a map."""
    if not torch.jit.is_scripting():
        # The gradient of a sum needs no map of its own. In fp16 a sum would overflow.
        if large_on_cpu(x) and x.dtype != torch.float16:
            return x.sum((2, 3)) / (x.shape[2] * x.shape[3])
    return x.mean((2, 3))


def local_mean(x: Tensor, size: int) -> Tensor:
    """The mean of the size × size cells around each, in which those beyond the border are zero."""
    if not torch.jit.is_scripting():
        if large_on_cpu(x):  # where a depthwise convolution is many times faster than pooling
            return _LocalMean.apply(x, size)
        if eager(x) and x.is_cpu:
            return F.avg_pool2d(x, size, 1, size // 2)
    # The pool's own padding gives wrong gradients for channels-last maps on CUDA, in torch 2.11.
    return F.avg_pool2d(F.pad(x, [size // 2] * 4), size, 1)


class _LocalMean(torch.autograd.Function):
    """It is its own transpose, so the backward pass needs to keep nothing."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, size: int) -> Tensor:
        ctx.size, channels = size, x.shape[1]
        ones = x.new_ones(channels, 1, size, size)
        if may_hang(x, ones, channels):
            return F.avg_pool2d(x, size, 1, size // 2)
        return F.conv2d(x, ones, padding=size // 2, groups=channels).div_(size * size)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        return local_mean(dy, ctx.size), None
