"""RT-DETR's fusion block, which ORSSO-DETR replaces with C3K2."""

import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.block import Fusable
from rsdet_blocks.conv_norm_act import ConvNormAct


class RepFusion(nn.Module):
    """output(three RepVGG units(main(x)) + side(x)), at half the output's width inside."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half = out_channels // 2
        self.main = ConvNormAct(in_channels, half)
        self.side = ConvNormAct(in_channels, half)
        self.units = nn.Sequential(*(RepVGGUnit(half) for _ in range(3)))
        self.output = ConvNormAct(half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.units(self.main(x)) + self.side(x))


class RepVGGUnit(Fusable):
    """A 3×3 and a 1×1 branch while training, and their sum as one kernel once fused."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.wide = ConvNormAct(channels, kernel_size=3, activation=None)
        self.point: ConvNormAct | None = ConvNormAct(channels, activation=None)

    def forward(self, x: Tensor) -> Tensor:
        if self.point is None:
            return F.silu(self.wide(x), inplace=True)
        return F.silu(self.wide(x) + self.point(x))

    def fuse_own_layers(self) -> None:
        assert self.point is not None
        wide, point = self.wide.conv, self.point.conv
        if wide.bias is not None and point.bias is not None:  # both norms were folded
            wide.weight.add_(F.pad(point.weight, (1, 1, 1, 1)))
            wide.bias.add_(point.bias)
            self.point = None
