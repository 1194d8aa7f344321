"""The operators that have more than one form.

Each function picks the fastest form for where it runs: eager mode, a graph, or a GPU. All forms
give the same values and gradients.
"""

import torch

from rsdet_blocks.functional.cond_conv import cond_conv2d
from rsdet_blocks.functional.conv import conv2d
from rsdet_blocks.functional.gating import gated_sum
from rsdet_blocks.functional.reassembly import carafe
from rsdet_blocks.functional.sampling import resample
from rsdet_blocks.functional.squashing import derf, dyt
from rsdet_blocks.functional.windows import global_mean, local_mean, pixel_shuffle, space_to_depth

# These choose by their tensors' sizes, which FX doesn't know, so each is one node of its graphs.
for _name in ("carafe", "cond_conv2d", "resample", "space_to_depth"):
    torch.fx.wrap(_name)

__all__ = [
    "carafe",
    "cond_conv2d",
    "conv2d",
    "derf",
    "dyt",
    "gated_sum",
    "global_mean",
    "local_mean",
    "pixel_shuffle",
    "resample",
    "space_to_depth",
]
