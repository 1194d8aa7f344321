"""FCM's gates and sum, Xc·ω₂ + Xs·ω₁, in one pass each way."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from rsdet_blocks.kernels.launching import (
    launch,
    layout_of,
    map_offsets,
    map_tile,
    map_tiles,
    partial_sums,
    result_type,
)

ELEMENTS = 2048  # in a tile


@triton.jit
def forward_kernel(
    semantic_ptr, spatial_ptr, by_pixel_ptr, by_channel_ptr, y_ptr, pixels, channels,
    WIDE: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, CHANNELS_LAST: tl.constexpr,
):  # fmt: skip
    image, _pixel_tile, _channel_tile, pixel, channel = map_tile(pixels, channels, PIXELS, CHANNELS)
    at = map_offsets(image, pixel, channel, pixels, channels, CHANNELS_LAST)
    inside = (pixel < pixels) & (channel < channels)
    by_pixel = tl.load(by_pixel_ptr + image * pixels + pixel, pixel < pixels).to(WIDE)
    by_channel = tl.load(by_channel_ptr + image * channels + channel, channel < channels).to(WIDE)
    semantic = tl.load(semantic_ptr + at, inside).to(WIDE)
    spatial = tl.load(spatial_ptr + at, inside).to(WIDE)
    tl.store(y_ptr + at, semantic * by_pixel + spatial * by_channel, inside)


@triton.jit
def backward_kernel(
    semantic_ptr, spatial_ptr, by_pixel_ptr, by_channel_ptr, dy_ptr,
    d_semantic_ptr, d_spatial_ptr, pixel_sums_ptr, channel_sums_ptr, pixels, channels,
    WIDE: tl.constexpr, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, CHANNELS_LAST: tl.constexpr,
):  # fmt: skip
    image, pixel_tile, channel_tile, pixel, channel = map_tile(pixels, channels, PIXELS, CHANNELS)
    at = map_offsets(image, pixel, channel, pixels, channels, CHANNELS_LAST)
    inside = (pixel < pixels) & (channel < channels)
    by_pixel = tl.load(by_pixel_ptr + image * pixels + pixel, pixel < pixels).to(WIDE)
    by_channel = tl.load(by_channel_ptr + image * channels + channel, channel < channels).to(WIDE)
    semantic = tl.load(semantic_ptr + at, inside, other=0).to(WIDE)
    spatial = tl.load(spatial_ptr + at, inside, other=0).to(WIDE)
    dy = tl.load(dy_ptr + at, inside, other=0).to(WIDE)
    tl.store(d_semantic_ptr + at, dy * by_pixel, inside)
    tl.store(d_spatial_ptr + at, dy * by_channel, inside)

    row = image * tl.cdiv(channels, CHANNELS) + channel_tile
    tl.store(
        pixel_sums_ptr + row * pixels + pixel, tl.sum(dy * semantic, 1)[:, None], pixel < pixels
    )
    row = image * tl.cdiv(pixels, PIXELS) + pixel_tile
    sums = tl.sum(dy * spatial, 0)[None, :]
    tl.store(channel_sums_ptr + row * channels + channel, sums, channel < channels)


def _empty_result(semantic: Tensor, spatial: Tensor, *gates: Tensor) -> Tensor:
    dtype = result_type(semantic, spatial, *gates)
    return torch.empty_like(semantic, dtype=dtype, memory_format=layout_of(semantic))


def _dense(semantic: Tensor, spatial: Tensor, *gates: Tensor) -> list[Tensor]:
    maps = [x.contiguous(memory_format=layout_of(semantic)) for x in (semantic, spatial)]
    return [*maps, *(gate.contiguous() for gate in gates)]


@torch.library.custom_op("rsdet_blocks::gated_sum", mutates_args=())
def gated_sum(semantic: Tensor, spatial: Tensor, by_pixel: Tensor, by_channel: Tensor) -> Tensor:
    """Two (B, C, H, W) maps, with gates of shapes (B, 1, H, W) and (B, C, 1, 1)."""
    inputs = _dense(semantic, spatial, by_pixel, by_channel)
    y, (batch, channels, height, width) = _empty_result(*inputs), semantic.shape
    across, deep, sizes = map_tiles(y, ELEMENTS)
    launch(forward_kernel, batch * across * deep, *inputs, y, height * width, channels, **sizes)
    return y


def _empty_gradients(
    semantic: Tensor, spatial: Tensor, by_pixel: Tensor, by_channel: Tensor, _: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    maps = [torch.empty_like(x, memory_format=layout_of(semantic)) for x in (semantic, spatial)]
    gates = [gate.new_empty(gate.shape) for gate in (by_pixel, by_channel)]
    return maps[0], maps[1], gates[0], gates[1]


@torch.library.custom_op("rsdet_blocks::gated_sum_backward", mutates_args=())
def _gated_sum_backward(
    semantic: Tensor, spatial: Tensor, by_pixel: Tensor, by_channel: Tensor, dy: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    batch, channels, height, width = semantic.shape
    *maps, d_by_pixel, d_by_channel = _empty_gradients(semantic, spatial, by_pixel, by_channel, dy)
    dy = dy.contiguous(memory_format=layout_of(semantic))
    across, deep, sizes = map_tiles(dy, ELEMENTS)
    sums = partial_sums(dy, batch, deep, height, width), partial_sums(dy, batch, across, channels)
    arguments = *_dense(semantic, spatial, by_pixel, by_channel), dy, *maps, *sums
    launch(backward_kernel, batch * across * deep, *arguments, height * width, channels, **sizes)
    d_by_pixel.copy_(sums[0].sum(dim=1, keepdim=True))
    d_by_channel.copy_(sums[1].sum(dim=1)[..., None, None])
    return maps[0], maps[1], d_by_pixel, d_by_channel


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


gated_sum.register_fake(_empty_result)
_gated_sum_backward.register_fake(_empty_gradients)
gated_sum.register_autograd(
    lambda ctx, dy: _gated_sum_backward(*ctx.saved_tensors, dy), setup_context=_save
)
