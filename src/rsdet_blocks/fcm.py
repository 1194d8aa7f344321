"""Feature Complementary Mapping, from ORSSO-DETR (section 3.2.2, equations 1 to 6)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_between, check_int, check_keeps_width
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.gain import Gain
from rsdet_blocks.norm import Norm, make_norm

MeanOfDepthwiseConv = nn.Conv2d  # the channel gate, as pickles of release 0.1 name it


class FCM(Block):
    """Let a semantic and a spatial branch gate each other.

        x₁, x₂ = split(x)                       x₁ has split_ratio of the channels
        Xc, Xs = semantic(x₁), spatial(x₂)      both as wide as x
        ω₁     = σ(mean(depthwise(Xc)))         a weight for each channel
        ω₂     = σ(BN(conv(Xs)))                a weight for each pixel
        out    = project(Xc·ω₂ + Xs·ω₁)

    `kernel_size` is that of the semantic branch. `project=False` leaves the last
    convolution out, as the paper's equation 6 does, and so can't change the width.
    With `residual=True` the result is x + gain·out. The gain starts at zero, so the block
    starts as the identity. Forward hooks on `channel_weights` and `pixel_weights` receive
    ω₁ and ω₂.

    Shapes: (B, in_channels, H, W) to (B, out_channels, H, W).

    >>> FCM(32, 48)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 48, 10, 10])
    """

    job = "fusion"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        split_ratio: float = 0.25,
        kernel_size: int = 3,
        project: bool = True,
        residual: bool = False,
        norm: Norm = "batch",
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        width = check_int("in_channels", in_channels, minimum=2)
        check_between("split_ratio", split_ratio, 0, 1)
        if residual or not project:
            check_keeps_width("residual=True" if residual else "project=False", width, out_channels)
        narrow = min(max(1, round(width * split_ratio)), width - 1)

        place = Placement(device=device, dtype=dtype)
        conv = partial(ConvNormAct, norm=norm, activation=activation, **place)
        self.semantic: Any = nn.Sequential(
            conv(narrow, narrow, kernel_size),
            conv(narrow, narrow, kernel_size),
            conv(narrow, width),
        )
        self.spatial = conv(width - narrow, width)
        self.channel_gate = nn.Conv2d(width, width, 3, padding=1, groups=width, **place)
        # A norm across channels would make a constant of this gate, which has only one.
        by_batch = isinstance(self.spatial.norm, nn.BatchNorm2d | nn.SyncBatchNorm)
        self.pixel_gate = nn.Sequential(
            nn.Conv2d(width, 1, 1, **place), make_norm(norm if by_batch else None, 1).to(**place)
        )
        self.channel_weights, self.pixel_weights = nn.Sigmoid(), nn.Sigmoid()
        self.project = conv(width, out_channels) if project else nn.Identity()
        self.gain = Gain(width).to(**place) if residual else None
        self.uses_kernel = False

    def forward(self, x: Tensor) -> Tensor:
        x1, x2 = x.split(self.split_sizes, dim=1)
        semantic, spatial = self.semantic(x1), self.spatial(x2)
        pooled = functional.global_mean(self.channel_gate(semantic))
        by_channel = self.channel_weights(pooled[:, :, None, None])
        by_pixel = self.pixel_weights(self.pixel_gate(spatial))
        y = functional.gated_sum(semantic, spatial, by_pixel, by_channel, self.uses_kernel)
        y = self.project(y)
        return y if self.gain is None else x + self.gain(y)

    @property
    def split_sizes(self) -> list[int]:
        return [self.semantic[0].conv.in_channels, self.spatial.conv.in_channels]

    @property
    def in_channels(self) -> int:
        return sum(self.split_sizes)

    @property
    def out_channels(self) -> int:
        return (self.project if isinstance(self.project, Block) else self.spatial).out_channels
