"""LSK, from "Large Selective Kernel Network" (Li et al., arXiv 2303.09030)."""

import torch
from torch import Tensor, nn

from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_int, check_odd
from rsdet_blocks.conv import depthwise
from rsdet_blocks.gain import Gain


class LSK(Block):
    """Let each pixel choose between a near and a far context.

        a, b   = near(x), far(a)                depthwise: 5×5, and 7×7 with dilation 3
        u, v   = pointwise(a), pointwise(b)     each half as wide as x
        m₁, m₂ = σ(conv₇([mean, max]))          over the channels of [u, v]
        out    = x·pointwise(m₁·u + m₂·v)

    With `residual=True` the result is x + gain·out, which starts as the identity.
    A forward hook on `selection_weights` receives m₁ and m₂.

    Shapes: (B, in_channels, H, W) to the same.

    >>> LSK(32)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "context"

    def __init__(
        self,
        in_channels: int,
        *,
        near_size: int = 5,
        far_size: int = 7,
        dilation: int = 3,
        residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        width, place = check_int("in_channels", in_channels), Placement(device=device, dtype=dtype)
        near, far = check_odd("near_size", near_size), check_odd("far_size", far_size)
        half = max(1, width // 2)
        self.near = depthwise(width, near, near, **place)
        self.far = depthwise(width, far, far, check_int("dilation", dilation), **place)
        self.reduce_near = nn.Conv2d(width, half, 1, **place)
        self.reduce_far = nn.Conv2d(width, half, 1, **place)
        self.select = nn.Conv2d(2, 2, 7, padding=3, **place)
        self.selection_weights = nn.Sigmoid()
        self.expand = nn.Conv2d(half, width, 1, **place)
        self.gain = Gain(width).to(**place) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        a = self.near(x)
        u, v = self.reduce_near(a), self.reduce_far(self.far(a))
        both = torch.cat([u, v], dim=1)
        pooled = torch.cat([both.mean(1, keepdim=True), both.max(1, keepdim=True)[0]], dim=1)
        m = self.selection_weights(self.select(pooled))
        y = x * self.expand(torch.addcmul(u * m[:, :1], v, m[:, 1:]))
        return y if self.gain is None else x + self.gain(y)

    @property
    def in_channels(self) -> int:
        return self.near.in_channels
