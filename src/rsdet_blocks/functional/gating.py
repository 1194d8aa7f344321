"""FCM's two gates and their sum."""

import torch
from torch import Tensor

from rsdet_blocks.functional.dispatch import triton_kernels, triton_takes


def gated_sum(
    a: Tensor, b: Tensor, by_pixel: Tensor, by_channel: Tensor, triton: bool = False
) -> Tensor:
    """a·by_pixel + b·by_channel, for (B, C, H, W) maps and gates of (B, 1, H, W) and (B, C, 1, 1).

    With `triton`, CUDA tensors go through a Triton kernel.
    """
    if not torch.jit.is_scripting():
        if triton and triton_takes(a):
            return triton_kernels().gated_sum(a, b, by_pixel, by_channel)
    return torch.addcmul(a * by_pixel, b, by_channel)
