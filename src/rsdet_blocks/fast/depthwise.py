"""A depthwise convolution that stays in fp32 under a CPU's autocast.

In bf16 torch has a fast gradient only for 3×3 kernels at stride 1. Others take up to ten times as
long as in fp32.
"""

import torch
from torch import Tensor, nn

from rsdet_blocks.checks import in_a_graph


class FastDepthwise(nn.Conv2d):
    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        depthwise = conv.groups == conv.in_channels > 1
        return depthwise and (conv.kernel_size, conv.stride) != ((3, 3), (1, 1))

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102, since TorchScript skips only such a branch
            if not in_a_graph(x) and x.is_cpu and torch.is_autocast_enabled("cpu"):
                return self._outside_autocast(x)
        return self._conv_forward(x, self.weight, self.bias)

    @torch.jit.unused
    def _outside_autocast(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            y = self._conv_forward(x.to(self.weight.dtype), self.weight, self.bias)
        return y.to(torch.get_autocast_dtype("cpu"))
