"""SPD-Conv, from "No More Strided Convolutions or Pooling" (Sunkara and Luo, arXiv 2208.03641)."""

import torch
from torch import Tensor

from rsdet_blocks import functional
from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.norm import Norm


class SPDConv(Block):
    """Halve a map by moving each 2×2 patch into the channels, so that no pixel is skipped.

        out = SiLU(BN(conv([x₀₀, x₀₁, x₁₀, x₁₁])))      xᵢⱼ = x[i::2, j::2]

    An odd side gets a line of zeros, below or on the right.

    Shapes: (B, in_channels, H, W) to (B, out_channels, ⌈H / 2⌉, ⌈W / 2⌉).

    >>> SPDConv(16, 32)(torch.randn(2, 16, 10, 9)).shape
    torch.Size([2, 32, 5, 5])
    """

    job = "downsampling"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        kernel_size: int = 3,
        norm: Norm = "batch",
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        shape = 4 * in_channels, output_width(in_channels, out_channels), kernel_size
        place = Placement(device=device, dtype=dtype)
        self.merge = ConvNormAct(*shape, norm=norm, activation=activation, **place)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(functional.space_to_depth(x))

    @property
    def in_channels(self) -> int:
        return self.merge.in_channels // 4

    @property
    def out_channels(self) -> int:
        return self.merge.out_channels
