"""Triton kernels for the work that memory bounds. `use_kernels` turns them on.

Each is a `torch.library` operator, so autograd, `torch.compile` and `torch.export` treat it as one
step. They read any floating type, compute in fp32 or fp64, and index in 64 bits.
"""

from rsdet_blocks.kernels.dyt import dynamic_tanh
from rsdet_blocks.kernels.eucb import upsample_depthwise_relu
from rsdet_blocks.kernels.fcm import gated_sum

__all__ = ["dynamic_tanh", "gated_sum", "upsample_depthwise_relu"]
