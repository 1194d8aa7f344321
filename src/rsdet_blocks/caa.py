"""Context Anchor Attention, from "Poly Kernel Inception Network" (Cai et al., arXiv 2403.06258)."""

import torch
from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_int, check_odd
from rsdet_blocks.conv import depthwise
from rsdet_blocks.gain import Gain


class CAA(Block):
    """Gate each value by a smoothed view of its wide surroundings.

        A   = σ(last(vertical(horizontal(first(local mean of x)))))
        out = x·A

    The mean is over pool_size × pool_size cells, with zeros beyond the border. `first` and `last`
    are 1×1, and the two between are depthwise: 1×strip_size and strip_size×1.
    With `residual=True` the result is x + gain·out, which starts as the identity.
    A forward hook on `attention_weights` receives A.

    Shapes: (B, in_channels, H, W) to the same.

    >>> CAA(32)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "context"

    def __init__(
        self,
        in_channels: int,
        *,
        pool_size: int = 7,
        strip_size: int = 11,
        residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        width, place = check_int("in_channels", in_channels), Placement(device=device, dtype=dtype)
        self.pool_size = check_odd("pool_size", pool_size)
        strip = check_odd("strip_size", strip_size)
        self.first = nn.Conv2d(width, width, 1, **place)
        self.horizontal = depthwise(width, 1, strip, **place)
        self.vertical = depthwise(width, strip, 1, **place)
        self.last = nn.Conv2d(width, width, 1, **place)
        self.attention_weights = nn.Sigmoid()
        self.gain = Gain(width).to(**place) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        smooth = self.first(functional.local_mean(x, self.pool_size))
        y = x * self.attention_weights(self.last(self.vertical(self.horizontal(smooth))))
        return y if self.gain is None else x + self.gain(y)

    @property
    def in_channels(self) -> int:
        return self.first.in_channels
