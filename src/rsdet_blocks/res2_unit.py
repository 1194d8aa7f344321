"""The multi-scale residual unit of I-YOLO-V5, which takes its idea from Res2Net."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device
from rsdet_blocks.checks import check_int
from rsdet_blocks.conv_norm_act import YOLO_NORM, ConvNormAct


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

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        scales: int = 4,
        kernel_size: int = 3,
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        self.scales = check_int("scales", scales, minimum=2)
        group = math.ceil(in_channels / scales)

        conv = partial(ConvNormAct, activation=activation, device=device, dtype=dtype, **YOLO_NORM)
        self.expand = conv(in_channels, scales * group)
        self.chain = nn.ModuleList(conv(group, group, kernel_size) for _ in range(scales - 1))
        self.merge = conv(scales * group, self.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        first, *others = self.expand(x).chunk(self.scales, dim=1)
        maps = [first]
        for conv, group in zip(self.chain, others, strict=True):
            maps.append(conv(group if len(maps) == 1 else group + maps[-1]))
        y = self.merge(torch.cat(maps, dim=1))
        return self.match_layout(x + y if self.in_channels == self.out_channels else y, x)
