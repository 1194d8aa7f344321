"""What the kernels' launchers share."""

from functools import reduce
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from rsdet_blocks.functional.dispatch import is_channels_last


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """On one axis, since CUDA allows the others only 65,535 programs."""
    first = arguments[0]
    wide = tl.float64 if first.dtype == torch.float64 else tl.float32
    if programs:
        with torch.cuda.device_of(first):
            kernel[(programs,)](*arguments, WIDE=wide, **constants)


def result_type(*tensors: Tensor) -> torch.dtype:
    """What the plain formula would give, which is all that autocast asks of such operators."""
    return reduce(torch.promote_types, (tensor.dtype for tensor in tensors))


def partial_sums(like: Tensor, *shape: int) -> Tensor:
    """Room for each program's own sums. Unlike atomic adds, they give the same result each time."""
    return like.new_empty(shape, dtype=torch.promote_types(like.dtype, torch.float32))


def layout_of(x: Tensor) -> torch.memory_format:
    return torch.channels_last if is_channels_last(x) else torch.contiguous_format


def map_tiles(x: Tensor, elements: int) -> tuple[int, int, dict[str, Any]]:
    """How many tiles cover a map's pixels and its channels. They are long where memory is."""
    channels_last = is_channels_last(x)
    channels = 64 if channels_last else 8
    sizes = {"PIXELS": elements // channels, "CHANNELS": channels, "CHANNELS_LAST": channels_last}
    across = triton.cdiv(x.shape[2] * x.shape[3], sizes["PIXELS"])
    return across, triton.cdiv(x.shape[1], channels), sizes


@triton.jit
def map_tile(pixels, channels, PIXELS: tl.constexpr, CHANNELS: tl.constexpr):
    """This program's image, its tile's two numbers, and the pixels and channels in the tile."""
    program = tl.program_id(0).to(tl.int64)
    across, deep = tl.cdiv(pixels, PIXELS), tl.cdiv(channels, CHANNELS)
    pixel_tile, channel_tile = program // deep % across, program % deep
    pixel = pixel_tile * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = channel_tile * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return program // deep // across, pixel_tile, channel_tile, pixel, channel


@triton.jit
def map_offsets(image, pixel, channel, pixels, channels, CHANNELS_LAST: tl.constexpr):
    if CHANNELS_LAST:
        offsets = (image * pixels + pixel) * channels + channel
    else:
        offsets = (image * channels + channel) * pixels + pixel
    return offsets
