"""The Efficient Upsampling Convolutional Block, from ORSSO-DETR (section 3.2.3, equation 7)."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_divides, check_int, check_keeps_width, in_a_graph
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.folding import is_linear
from rsdet_blocks.functional.dispatch import triton_kernels, triton_takes
from rsdet_blocks.gain import Gain
from rsdet_blocks.norm import Norm
from rsdet_blocks.surgery import is_exactly


class EUCB(Block):
    """Upsample, then sharpen each channel and mix the channels.

        out = pointwise(shuffle(ReLU(BN(depthwise(upsample(x))))))

    `shuffle_groups` defaults to gcd(in_channels, 4). The block's first form, in EMCAD,
    is `mode="nearest", shuffle_groups=1`.

    With `residual=True` the result is upsample(x) + gain·out. The gain starts at zero, so the
    block starts as plain upsampling in its `mode`.

    Shapes: (B, in_channels, H, W) to (B, out_channels, scale_factor·H, scale_factor·W).

    >>> EUCB(32, 16)(torch.randn(2, 32, 5, 7)).shape
    torch.Size([2, 16, 10, 14])
    """

    job = "upsampling"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        kernel_size: int = 3,
        scale_factor: int = 2,
        mode: Literal["bilinear", "nearest"] = "bilinear",
        shuffle_groups: int | None = None,
        residual: bool = False,
        norm: Norm = "batch",
        activation: Activation = "relu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        if mode not in ("bilinear", "nearest"):
            raise ValueError(f"mode must be 'bilinear' or 'nearest', got {mode!r}")
        if residual:
            check_keeps_width("residual=True", in_channels, out_channels)
        if shuffle_groups is None:
            shuffle_groups = math.gcd(in_channels, 4)
        self.mode = mode
        self.scale_factor = check_int("scale_factor", scale_factor)
        self.shuffle_groups = check_divides(
            "shuffle_groups", shuffle_groups, in_channels=in_channels
        )

        place = Placement(device=device, dtype=dtype)
        self.depthwise = ConvNormAct(
            in_channels,
            kernel_size=kernel_size,
            groups=in_channels,
            norm=norm,
            activation=activation,
            **place,
        )
        self.pointwise = nn.Conv2d(in_channels, out_channels, 1, **place)
        self.gain = Gain(out_channels).to(**place) if residual else None
        self.uses_kernel = False

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if self.uses_kernel and self._kernel_takes(x):
                conv = self.depthwise.conv
                return self.mix(triton_kernels().upsample_depthwise_relu(x, conv.weight, conv.bias))
        size = [self.scale_factor * x.shape[2], self.scale_factor * x.shape[3]]
        upsampled = F.interpolate(x, size, mode=self.mode)
        y = self.mix(self.depthwise(upsampled))
        return y if self.gain is None else upsampled + self.gain(y)

    def mix(self, y: Tensor) -> Tensor:
        """pointwise(shuffle(y))."""
        if not torch.jit.is_scripting():
            # Tools that watch the layer, through a graph or a hook, must see it called.
            if (
                self.shuffle_groups > 1
                and not in_a_graph(y)
                and is_exactly(self.pointwise, nn.Conv2d)
            ):
                return F.conv2d(y, self._unshuffled_weight(), self.pointwise.bias)
        return self.pointwise(shuffle(y, self.shuffle_groups))

    def _unshuffled_weight(self) -> Tensor:
        """Shuffling a map equals unshuffling the columns of the dense layer that reads it."""
        return shuffle(self.pointwise.weight, self.pointwise.in_channels // self.shuffle_groups)

    def fuse_layers(self) -> None:
        self.pointwise.weight.data = self._unshuffled_weight().detach()
        self.shuffle_groups = 1

    def _kernel_takes(self, x: Tensor) -> bool:
        """Only the paper's form, once it is fused, and without gradients."""
        conv = self.depthwise.conv
        form = self.mode, self.scale_factor, conv.kernel_size, type(self.depthwise.act), self.gain
        return (
            form == ("bilinear", 2, (3, 3), nn.ReLU, None)
            and is_linear(self.depthwise)
            and triton_takes(x)
            and not (torch.is_grad_enabled() and (x.requires_grad or conv.weight.requires_grad))
        )

    @property
    def in_channels(self) -> int:
        return self.depthwise.in_channels

    @property
    def out_channels(self) -> int:
        return self.pointwise.out_channels

    def extra_repr(self) -> str:
        return (
            f"scale_factor={self.scale_factor}, mode={self.mode!r}, "
            f"shuffle_groups={self.shuffle_groups}"
        )


def shuffle(x: Tensor, groups: int) -> Tensor:
    """Deal the channels out: the first of each group, then the second of each, and so on."""
    return x if groups == 1 else x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)
