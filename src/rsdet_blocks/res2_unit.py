"""The multi-scale residual unit of I-YOLO-V5, which takes its idea from Res2Net."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_int
from rsdet_blocks.conv_norm_act import YOLO_NORM, ConvNormAct
from rsdet_blocks.norm import Norm


class Res2Unit(Block):
    """Pass groups of channels through a chain, so that each sees further than the last.

        x₁ … xₛ = split(expand(x))              s = scales
        y₁, y₂  = x₁, K₂(x₂)
        yᵢ      = Kᵢ(xᵢ + yᵢ₋₁)                 i = 3 … s
        out     = merge([y₁ … yₛ]) + x          without the x if the width changes

    Each group has ⌈in_channels / s⌉ channels, and each Kᵢ is a kernel_size convolution.

    Shapes: (B, in_channels, H, W) to (B, out_channels, H, W).

    >>> Res2Unit(32)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "context"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        scales: int = 4,
        kernel_size: int = 3,
        norm: Norm = "batch",
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        self.scales = check_int("scales", scales, minimum=2)
        self.shortcut = in_channels == out_channels
        group = math.ceil(in_channels / scales)

        place = Placement(device=device, dtype=dtype)
        conv = partial(ConvNormAct, norm=norm, activation=activation, **place, **YOLO_NORM)
        self.expand = conv(in_channels, scales * group)
        self.chain = nn.ModuleList(conv(group, group, kernel_size) for _ in range(scales - 1))
        self.merge = conv(scales * group, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        groups = self.expand(x).chunk(self.scales, dim=1)
        maps = [groups[0]]
        for i, conv in enumerate(self.chain):
            maps.append(conv(groups[1] if i == 0 else groups[i + 1] + maps[-1]))
        y = self.merge(torch.cat(maps, dim=1))
        return x + y if self.shortcut else y

    @property
    def in_channels(self) -> int:
        return self.expand.in_channels

    @property
    def out_channels(self) -> int:
        return self.merge.out_channels
