"""C3K2, the fusion block of ORSSO-DETR (section 3.2.1), which takes it from YOLO11."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, output_width
from rsdet_blocks.checks import check_int
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.norm import Norm


class C3K2(Block):
    """Deepen half of the channels, and merge what every depth saw.

        s, y₀ = split(expand(x))
        yᵢ    = yᵢ₋₁ + bottleneckᵢ(yᵢ₋₁)        i = 1 … num_blocks
        out   = merge([s, y₀, y₁, …])

    Each of these maps has h = out_channels / 2 channels. A bottleneck is two
    kernel_size convolutions, h → h / 2 → h. Halves round down, to no less than 1.

    Shapes: (B, in_channels, H, W) to (B, out_channels, H, W).

    >>> C3K2(64, 32, num_blocks=1)(torch.randn(2, 64, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "fusion"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        num_blocks: int = 2,
        kernel_size: int = 3,
        norm: Norm = "batch",
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        check_int("num_blocks", num_blocks)
        half = max(1, out_channels // 2)
        quarter = max(1, half // 2)

        conv = partial(ConvNormAct, norm=norm, activation=activation, device=device, dtype=dtype)
        self.expand = conv(in_channels, 2 * half)
        self.bottlenecks: Any = nn.ModuleList(
            nn.Sequential(conv(half, quarter, kernel_size), conv(quarter, half, kernel_size))
            for _ in range(num_blocks)
        )
        self.merge = conv((2 + num_blocks) * half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        both, half = self.expand.conv.out_channels, self.bottlenecks[0][0].conv.in_channels
        maps = [self.expand(x)]
        y = maps[0][:, both - half : both]
        for bottleneck in self.bottlenecks:
            y = y + bottleneck(y)
            maps.append(y)
        return self.merge(torch.cat(maps, dim=1))

    @property
    def in_channels(self) -> int:
        return self.expand.in_channels

    @property
    def out_channels(self) -> int:
        return self.merge.out_channels
