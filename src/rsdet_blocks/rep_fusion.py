"""RT-DETR's fusion block, which ORSSO-DETR replaces with C3K2."""

from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.block import Layer
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.folding import is_linear
from rsdet_blocks.norm import Norm


class RepFusion(Layer):
    """output(three RepVGG units(main(x)) + side(x)), at half the output's width inside."""

    def __init__(self, in_channels: int, out_channels: int, *, norm: Norm = "batch") -> None:
        super().__init__()
        half, conv = out_channels // 2, partial(ConvNormAct, norm=norm)
        self.main = conv(in_channels, half)
        self.side = conv(in_channels, half)
        self.units = nn.Sequential(*(RepVGGUnit(half, norm) for _ in range(3)))
        self.output = conv(half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.units(self.main(x)) + self.side(x))


class RepVGGUnit(nn.Module):
    """A 3×3 and a 1×1 branch, which `fuse` adds up to one kernel."""

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__()
        self.wide = ConvNormAct(channels, kernel_size=3, norm=norm, activation=None)
        self.point: Any = ConvNormAct(channels, norm=norm, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        y = self.wide(x)
        return F.silu(y, inplace=True) if self.point is None else F.silu(y + self.point(x))

    def fuse_layers(self) -> None:
        if self.point is not None and is_linear(self.wide) and is_linear(self.point):
            wide: Any = self.wide.conv
            wide.weight.add_(F.pad(self.point.conv.weight, (1, 1, 1, 1)))
            wide.bias.add_(self.point.conv.bias)
            self.point = None
