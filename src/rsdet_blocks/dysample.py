"""DySample, from "Learning to Upsample by Learning to Sample" (Liu et al., arXiv 2308.15085)."""

import math

import torch
from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.block import Block, Device
from rsdet_blocks.checks import check_divides, check_int


class DySample(Block):
    """Upsample bilinearly, at points that the map itself moves.

        offsets = 0.25·pointwise(x)             in cells of x, for each group and output pixel
        out     = sample(x, pixel centres + offsets)

    The border is repeated. The offsets start near zero, so the block starts close to bilinear
    upsampling. `groups` must divide the width, and defaults to gcd(in_channels, 4).

    Shapes: (B, in_channels, H, W) to (B, in_channels, scale_factor·H, scale_factor·W).

    >>> DySample(32)(torch.randn(2, 32, 5, 7)).shape
    torch.Size([2, 32, 10, 14])
    """

    job = "upsampling"

    def __init__(
        self,
        in_channels: int,
        *,
        scale_factor: int = 2,
        groups: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_int("in_channels", in_channels)
        self.scale_factor = check_int("scale_factor", scale_factor)
        groups = math.gcd(in_channels, 4) if groups is None else groups
        self.groups = check_divides("groups", groups, in_channels=in_channels)
        outputs = self.groups * 2 * self.scale_factor**2
        self.offsets = nn.Conv2d(in_channels, outputs, 1, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        offsets = functional.pixel_shuffle(0.25 * self.offsets(x), self.scale_factor)
        return functional.resample(x, offsets, self.scale_factor, self.groups)

    @property
    def in_channels(self) -> int:
        return self.offsets.in_channels

    def reset_parameters(self) -> None:
        assert self.offsets.bias is not None
        nn.init.normal_(self.offsets.weight, std=0.001)
        nn.init.zeros_(self.offsets.bias)

    def extra_repr(self) -> str:
        return f"scale_factor={self.scale_factor}, groups={self.groups}"
