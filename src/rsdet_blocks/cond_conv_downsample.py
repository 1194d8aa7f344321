"""The dynamic downsampling block of ORSSO-DETR (section 3.2.4)."""

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation, make_activation
from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_int, check_odd
from rsdet_blocks.cond_conv import CondConv2d
from rsdet_blocks.folding import fold_norm, make_in_place


class CondConvDownsample(Block):
    """Halve a map with a kernel chosen for each image.

        out = SiLU(BN(conv(x, Σₖ rₖ·Wₖ)))       r as in CondConv2d

    With `factorized=True` the experts share their spatial part: Wₖ = S∘Pₖ, for one static
    kernel S and a 1×1 kernel Pₖ per expert. The mixture of the Pₖ starts as the identity, so
    the block can take over the weights of a plain strided convolution and start as it.

    Shapes: (B, in_channels, H, W) to (B, out_channels, ⌈H / stride⌉, ⌈W / stride⌉).

    >>> CondConvDownsample(16, 32)(torch.randn(2, 16, 10, 9)).shape
    torch.Size([2, 32, 5, 5])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        num_experts: int = 4,
        factorized: bool = False,
        kernel_size: int = 3,
        stride: int = 2,
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        check_odd("kernel_size", kernel_size)
        self.stride = check_int("stride", stride)

        place = Placement(device=device, dtype=dtype)
        shape = (in_channels, self.out_channels, kernel_size)
        self.mix: nn.Module
        self.conv: nn.Module
        if factorized:
            self.mix = ChannelMixer(in_channels, kernel_size=1, num_experts=num_experts, **place)
            self.conv = nn.Conv2d(*shape, stride, kernel_size // 2, bias=False, **place)
        else:
            self.mix = nn.Identity()
            self.conv = CondConv2d(*shape, stride=stride, num_experts=num_experts, **place)
        self.norm: nn.Module = nn.BatchNorm2d(self.out_channels, **place)
        self.act = make_activation(activation).to(**place)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        return self.match_layout(self.act(self.norm(self.conv(self.mix(x)))), x)

    def fuse_own_layers(self) -> None:
        # Factorized experts stay apart: multiplied out, they would each run in an ONNX file.
        self.conv, self.norm = fold_norm(self.conv, self.norm)
        make_in_place(self.act)


class ChannelMixer(CondConv2d):
    """A square 1×1 CondConv2d that starts as the identity."""

    @torch.no_grad()
    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.router.weight)
        nn.init.zeros_(self.router.bias)
        # Every rₖ is now 1/2. Equal experts would stay equal for ever, so each
        # keeps its random start, shifted so that the random parts cancel.
        experts = self.weight[:, :, 0, 0].unflatten(0, (self.num_experts, -1))
        experts -= experts.mean(0)
        experts.diagonal(dim1=1, dim2=2).add_(2 / self.num_experts)
