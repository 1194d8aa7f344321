"""The densely connected neck block of I-YOLO-V5, which takes its idea from DenseNet."""

from functools import partial

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_int
from rsdet_blocks.conv_norm_act import YOLO_NORM, ConvNormAct
from rsdet_blocks.norm import Norm


class DenseBlock(Block):
    """Grow a map by narrow layers, each of which reads everything before it.

        x₀  = reduce(x)                         out_channels / 2 channels
        xᵢ  = layerᵢ([x₀ … xᵢ₋₁])               `growth` channels, i = 1 … num_layers
        out = merge([x₀, x₁, …])

    A layer is a 1×1 and then a kernel_size convolution. `growth` defaults to
    out_channels / 8. Shares round down, to no less than 1.

    Shapes: (B, in_channels, H, W) to (B, out_channels, H, W).

    >>> DenseBlock(64, 32)(torch.randn(2, 64, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "fusion"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        num_layers: int = 4,
        growth: int | None = None,
        kernel_size: int = 3,
        norm: Norm = "batch",
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        check_int("num_layers", num_layers)
        half = max(1, out_channels // 2)
        growth = max(1, out_channels // 8) if growth is None else check_int("growth", growth)

        place = Placement(device=device, dtype=dtype)
        conv = partial(ConvNormAct, norm=norm, activation=activation, **place, **YOLO_NORM)
        self.reduce = conv(in_channels, half)
        self.layers = nn.ModuleList(
            nn.Sequential(conv(half + i * growth, growth), conv(growth, growth, kernel_size))
            for i in range(num_layers)
        )
        self.merge = conv(half + num_layers * growth, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.reduce(x)
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], dim=1)
        return self.merge(maps)

    @property
    def in_channels(self) -> int:
        return self.reduce.in_channels

    @property
    def out_channels(self) -> int:
        return self.merge.out_channels
