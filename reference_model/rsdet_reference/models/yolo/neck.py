"""The neck, whose fusions the `dense` switch replaces and which `p2` takes down to stride 4."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks import DenseBlock
from rsdet_reference.models.yolo.config import WIDTHS, YoloConfig
from rsdet_reference.models.yolo.layers import C3, Bottleneck, conv


class Neck(nn.Module):
    """Fuse top-down and then bottom-up, and give the maps finest first.

    Layers go by the stride of their output, so that weights carry over when `p2` changes.
    """

    def __init__(self, config: YoloConfig) -> None:
        super().__init__()

        def fusion(in_channels: int, out_channels: int) -> nn.Module:
            if config.dense:
                return DenseBlock(in_channels, out_channels)
            return C3(in_channels, out_channels, [Bottleneck(out_channels // 2, shortcut=False)])

        self.levels = [str(stride) for stride in config.strides]
        self.laterals, self.top_down = nn.ModuleDict(), nn.ModuleDict()
        self.downsamples, self.bottom_up = nn.ModuleDict(), nn.ModuleDict()
        for fine, coarse in pairwise(self.levels):
            narrow, wide = WIDTHS[int(fine)], WIDTHS[int(coarse)]
            self.laterals[coarse] = conv(wide, narrow)
            self.top_down[fine] = fusion(2 * narrow, narrow)
            self.downsamples[coarse] = conv(narrow, kernel_size=3, stride=2)
            self.bottom_up[coarse] = fusion(2 * narrow, wide)

    def forward(self, maps: dict[str, Tensor]) -> list[Tensor]:
        x, laterals = maps[self.levels[-1]], {}
        for coarse, fine in pairwise(reversed(self.levels)):
            laterals[coarse] = self.laterals[coarse](x)
            enlarged = F.interpolate(laterals[coarse], scale_factor=2.0)
            x = self.top_down[fine](torch.cat([enlarged, maps[fine]], dim=1))

        outputs = [x]
        for level in self.levels[1:]:
            x = self.bottom_up[level](torch.cat([self.downsamples[level](x), laterals[level]], 1))
            outputs.append(x)
        return outputs
