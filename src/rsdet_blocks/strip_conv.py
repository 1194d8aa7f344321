"""The strip module of "Strip R-CNN" (Yuan et al., arXiv 2501.03775)."""

import torch
from torch import Tensor, nn

from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_int, check_odd
from rsdet_blocks.conv import depthwise
from rsdet_blocks.gain import Gain


class StripConv(Block):
    """Weight a map by its context along long, thin strips, which suit slender objects.

        out = x·pointwise(vertical(horizontal(square(x))))

    These three are depthwise: 5×5, then 1×strip_size, then strip_size×1.
    With `residual=True` the result is x + gain·out, which starts as the identity.

    Shapes: (B, in_channels, H, W) to the same.

    >>> StripConv(32)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "context"

    def __init__(
        self,
        in_channels: int,
        *,
        kernel_size: int = 5,
        strip_size: int = 19,
        residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        width, place = check_int("in_channels", in_channels), Placement(device=device, dtype=dtype)
        side, strip = check_odd("kernel_size", kernel_size), check_odd("strip_size", strip_size)
        self.square = depthwise(width, side, side, **place)
        self.horizontal = depthwise(width, 1, strip, **place)
        self.vertical = depthwise(width, strip, 1, **place)
        self.pointwise = nn.Conv2d(width, width, 1, **place)
        self.gain = Gain(width).to(**place) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        y = x * self.pointwise(self.vertical(self.horizontal(self.square(x))))
        return y if self.gain is None else x + self.gain(y)

    @property
    def in_channels(self) -> int:
        return self.square.in_channels
