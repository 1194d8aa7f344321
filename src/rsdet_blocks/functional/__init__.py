"""The operators that have more than one form.

Each function picks the fastest form for where it runs: eager mode, a graph, or a GPU. All forms
give the same values and gradients.
"""

import torch

from rsdet_blocks.functional.cond_conv import cond_conv2d
from rsdet_blocks.functional.conv import conv2d
from rsdet_blocks.functional.dynamic_tanh import dyt
from rsdet_blocks.functional.gating import gated_sum

# These choose by their tensors' sizes, which FX doesn't know, so each is one node of its graphs.
torch.fx.wrap("cond_conv2d")

__all__ = ["cond_conv2d", "conv2d", "dyt", "gated_sum"]
