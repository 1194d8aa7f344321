"""The densely connected neck block of I-YOLO-V5, which takes its idea from DenseNet."""

from functools import partial

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device
from rsdet_blocks.checks import check_int
from rsdet_blocks.conv_norm_act import YOLO_NORM, ConvNormAct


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

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        num_layers: int = 4,
        growth: int | None = None,
        kernel_size: int = 3,
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        check_int("num_layers", num_layers)
        half = max(1, self.out_channels // 2)
        growth = max(1, self.out_channels // 8) if growth is None else check_int("growth", growth)

        conv = partial(ConvNormAct, activation=activation, device=device, dtype=dtype, **YOLO_NORM)
        self.reduce = conv(in_channels, half)
        self.layers = nn.ModuleList(
            nn.Sequential(conv(half + i * growth, growth), conv(growth, growth, kernel_size))
            for i in range(num_layers)
        )
        self.merge = conv(half + num_layers * growth, self.out_channels)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        maps = self.reduce(x)
        for layer in self.layers:
            maps = torch.cat([maps, layer(maps)], dim=1)
        return self.match_layout(self.merge(maps), x)
