"""The Efficient Upsampling Convolutional Block, from ORSSO-DETR (section 3.2.3, equation 7)."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement, is_channels_last
from rsdet_blocks.checks import check_divides, check_int
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.use_kernels import HasKernel


class EUCB(Block, HasKernel):
    """Upsample, then sharpen each channel and mix the channels.

        out = pointwise(shuffle(ReLU(BN(depthwise(upsample(x))))))

    `shuffle_groups` defaults to gcd(in_channels, 4). The block's first form, in EMCAD,
    is `mode="nearest", shuffle_groups=1`.

    Shapes: (B, in_channels, H, W) to (B, out_channels, scale_factor·H, scale_factor·W).

    >>> EUCB(32, 16)(torch.randn(2, 32, 5, 7)).shape
    torch.Size([2, 16, 10, 14])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        kernel_size: int = 3,
        scale_factor: int = 2,
        mode: Literal["bilinear", "nearest"] = "bilinear",
        shuffle_groups: int | None = None,
        activation: Activation = "relu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        if mode not in ("bilinear", "nearest"):
            raise ValueError(f"mode must be 'bilinear' or 'nearest', got {mode!r}")
        if shuffle_groups is None:
            shuffle_groups = math.gcd(in_channels, 4)
        self.mode = mode
        self.scale_factor = check_int("scale_factor", scale_factor)
        self.shuffle_groups = check_divides(
            "shuffle_groups", shuffle_groups, in_channels=in_channels
        )

        place = Placement(device=device, dtype=dtype)
        self.depthwise = ConvNormAct(
            in_channels, kernel_size=kernel_size, groups=in_channels, activation=activation, **place
        )
        self.pointwise = nn.Conv2d(in_channels, self.out_channels, 1, **place)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        if self.kernel_takes(x):
            from rsdet_blocks import kernels

            conv = self.depthwise.conv
            y = kernels.upsample_depthwise_relu(x, conv.weight, conv.bias)
        else:
            size = [self.scale_factor * side for side in x.shape[2:]]
            y = self.depthwise(F.interpolate(x, size, mode=self.mode))
        if self.shuffle_groups > 1:
            y = _shuffle(y, self.shuffle_groups)
        return self.match_layout(self.pointwise(y), x)

    def kernel_takes(self, x: Tensor) -> bool:
        """Only the paper's form, once it is fused, and without gradients."""
        if not super().kernel_takes(x):
            return False
        conv, norm, act = self.depthwise.conv, self.depthwise.norm, self.depthwise.act
        usual = (self.mode, self.scale_factor, conv.kernel_size) == ("bilinear", 2, (3, 3))
        learning = torch.is_grad_enabled() and (x.requires_grad or conv.weight.requires_grad)
        folded = type(norm) is nn.Identity and conv.bias is not None
        return usual and folded and type(act) is nn.ReLU and not learning

    def fuse_own_layers(self) -> None:
        # Shuffling the map equals unshuffling the columns of the dense layer that reads it.
        unshuffled = _shuffle(self.pointwise.weight, self.in_channels // self.shuffle_groups)
        self.pointwise.weight = nn.Parameter(unshuffled)
        self.shuffle_groups = 1

    def extra_repr(self) -> str:
        return (
            f"scale_factor={self.scale_factor}, mode={self.mode!r}, "
            f"shuffle_groups={self.shuffle_groups}"
        )


def _shuffle(x: Tensor, groups: int) -> Tensor:
    if is_channels_last(x):  # and so is the result
        return rearrange(x, "b (g c) h w -> b h w (c g)", g=groups).permute(0, 3, 1, 2)
    return rearrange(x, "b (g c) h w -> b (c g) h w", g=groups)
