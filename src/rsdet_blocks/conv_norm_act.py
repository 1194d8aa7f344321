"""Convolution, norm and activation: the unit that the other blocks are made of."""

from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation, make_activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_divides, check_int, check_odd
from rsdet_blocks.folding import fold_own_norm
from rsdet_blocks.norm import Norm, make_norm


class NormSettings(TypedDict):
    eps: float
    momentum: float


YOLO_NORM = NormSettings(eps=1e-3, momentum=0.03)  # for the blocks that come from YOLOv5 models


class ConvNormAct(Block):
    """y = act(norm(conv(x))), padded so that only the stride changes the size.

    `eps` and `momentum` are those of the norm. Without a norm the convolution has a bias.

    Shapes: (B, in_channels, H, W) to (B, out_channels, ⌈H / stride⌉, ⌈W / stride⌉).

    >>> ConvNormAct(8, 16, kernel_size=3, stride=2)(torch.randn(2, 8, 9, 9)).shape
    torch.Size([2, 16, 5, 5])
    """

    job = "convolutions"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        kernel_size: int = 1,
        *,
        stride: int = 1,
        groups: int = 1,
        norm: Norm = "batch",
        activation: Activation = "silu",
        eps: float = 1e-5,
        momentum: float = 0.1,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        check_odd("kernel_size", kernel_size)
        check_divides("groups", groups, in_channels=in_channels, out_channels=out_channels)
        self.stride = check_int("stride", stride)

        place = Placement(device=device, dtype=dtype)
        self.conv = nn.Conv2d(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            groups=groups,
            bias=norm is None,
            **place,
        )
        self.norm = make_norm(norm, out_channels, eps, momentum).to(**place)
        self.act = make_activation(activation).to(**place)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            # Finding a child by its attribute is slow enough to cost a tenth on a small map.
            parts: Any = self._modules
            return parts["act"](parts["norm"](parts["conv"](x)))
        return self.act(self.norm(self.conv(x)))

    @property
    def in_channels(self) -> int:
        return self.conv.in_channels

    @property
    def out_channels(self) -> int:
        return self.conv.out_channels

    def fuse_layers(self) -> None:
        fold_own_norm(self)
