"""EUCB's bilinear ×2, depthwise 3×3 and ReLU in one pass, for inference.

The 2×2 outputs over an input pixel read 4×4 upsampled values, which come from its 3×3
neighbours. So the upsampled map never exists in memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from rsdet_blocks.kernels.launching import launch, layout_of, map_offsets, map_tile, map_tiles

ELEMENTS = 512  # in a tile; each holds a few dozen values in registers


@triton.jit
def _between(before, own, after, line: tl.constexpr):
    """One of the four upsampled lines around an input line."""
    if line == 0:
        value = 0.75 * before + 0.25 * own
    elif line == 1:
        value = 0.25 * before + 0.75 * own
    elif line == 2:
        value = 0.75 * own + 0.25 * after
    else:
        value = 0.25 * own + 0.75 * after
    return value


@triton.jit
def _column(pointers, up, down, inside, WIDE: tl.constexpr):
    above, own = tl.load(pointers - up, inside, other=0), tl.load(pointers, inside, other=0)
    return above.to(WIDE), own.to(WIDE), tl.load(pointers + down, inside, other=0).to(WIDE)


@triton.jit
def _tap(weights, known, value, i: tl.constexpr, j: tl.constexpr):
    """What a value adds to the output for which it lies at (i, j) of the kernel."""
    if (i >= 0 and i < 3) and (j >= 0 and j < 3):
        term = tl.load(weights + 3 * i + j, known, other=0).to(value.dtype) * value
    else:
        term = tl.zeros_like(value)
    return term


@triton.jit
def forward_kernel(
    x_ptr, weight_ptr, bias_ptr, y_ptr, height, width, channels,
    WIDE: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, CHANNELS_LAST: tl.constexpr,
):  # fmt: skip
    pixels = tl.cast(height, tl.int64) * width
    image, _pixel_tile, _channel_tile, pixel, channel = map_tile(pixels, channels, PIXELS, CHANNELS)
    row, column, known = pixel // width, pixel % width, channel < channels
    inside, step = (pixel < pixels) & known, channels if CHANNELS_LAST else 1

    # Upsampling repeats the border, so there a neighbour is the pixel itself.
    centre = x_ptr + map_offsets(image, pixel, channel, pixels, channels, CHANNELS_LAST)
    up, down = (row > 0).to(tl.int64) * width * step, (row < height - 1).to(tl.int64) * width * step
    l0, l1, l2 = _column(centre - (column > 0).to(tl.int64) * step, up, down, inside, WIDE)
    m0, m1, m2 = _column(centre, up, down, inside, WIDE)
    r0, r1, r2 = _column(centre + (column < width - 1).to(tl.int64) * step, up, down, inside, WIDE)

    weights = weight_ptr + 9 * channel
    y00 = tl.zeros_like(m1) + tl.load(bias_ptr + channel, known, other=0).to(WIDE)
    y01, y10, y11 = y00, y00, y00
    for i in tl.static_range(4):
        left, middle = _between(l0, l1, l2, i), _between(m0, m1, m2, i)
        right, y = _between(r0, r1, r2, i), 2 * row + i - 1
        for j in tl.static_range(4):
            x = 2 * column + j - 1
            in_map = (y >= 0) & (y < 2 * height) & (x >= 0) & (x < 2 * width)
            value = tl.where(in_map, _between(left, middle, right, j), 0)  # the conv pads with 0
            y00 += _tap(weights, known, value, i, j)
            y01 += _tap(weights, known, value, i, j - 1)
            y10 += _tap(weights, known, value, i - 1, j)
            y11 += _tap(weights, known, value, i - 1, j - 1)

    corner = 4 * row * width + 2 * column
    out = y_ptr + map_offsets(image, corner, channel, 4 * pixels, channels, CHANNELS_LAST)
    tl.store(out, tl.where(y00 < 0, 0, y00), inside)
    tl.store(out + step, tl.where(y01 < 0, 0, y01), inside)
    tl.store(out + 2 * width * step, tl.where(y10 < 0, 0, y10), inside)
    tl.store(out + (2 * width + 1) * step, tl.where(y11 < 0, 0, y11), inside)


def _empty_result(x: Tensor, *_: Tensor) -> Tensor:
    batch, channels, height, width = x.shape
    shape = batch, channels, 2 * height, 2 * width
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout_of(x))


@torch.library.custom_op("rsdet_blocks::upsample_depthwise_relu", mutates_args=())
def upsample_depthwise_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`weight` is (C, 1, 3, 3). It has no gradient."""
    x = x.contiguous(memory_format=layout_of(x))
    y, (across, deep, sizes) = _empty_result(x), map_tiles(x, ELEMENTS)
    arguments = x, weight.contiguous(), bias.contiguous(), y, *x.shape[2:], x.shape[1]
    launch(forward_kernel, len(x) * across * deep, *arguments, **sizes)
    return y


upsample_depthwise_relu.register_fake(_empty_result)
