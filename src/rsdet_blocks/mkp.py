"""The Multi-Kernel Perception unit of "FBRT-YOLO" (Xiao et al., arXiv 2504.20670)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_int, check_odd
from rsdet_blocks.conv import depthwise
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.gain import Gain
from rsdet_blocks.norm import Norm


class MKP(Block):
    """Widen the view step by step, with growing depthwise kernels.

        out = x + depthwise₇(mix(depthwise₅(mix(depthwise₃(x)))))

    Each mix is a 1×1 convolution with a norm and an activation. With `residual=True` the branch
    has a gain, which starts at zero, so the block starts as the identity.

    Shapes: (B, in_channels, H, W) to the same.

    >>> MKP(32)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 32, 10, 10])
    """

    job = "context"

    def __init__(
        self,
        in_channels: int,
        *,
        kernel_sizes: Sequence[int] = (3, 5, 7),
        norm: Norm = "batch",
        activation: Activation = "silu",
        residual: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        width, place = check_int("in_channels", in_channels), Placement(device=device, dtype=dtype)
        if not isinstance(kernel_sizes, Sequence) or not kernel_sizes:
            raise ValueError(f"kernel_sizes must list one size or more, got {kernel_sizes!r}")
        self.branch: Any = nn.Sequential()
        for size in kernel_sizes:
            if self.branch:
                self.branch.append(ConvNormAct(width, norm=norm, activation=activation, **place))
            self.branch.append(depthwise(width, check_odd("kernel_sizes", size), size, **place))
        self.gain = Gain(width).to(**place) if residual else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.branch(x)
        return x + (y if self.gain is None else self.gain(y))

    @property
    def in_channels(self) -> int:
        return self.branch[0].in_channels
