"""The dynamic downsampling block of ORSSO-DETR (section 3.2.4)."""

import copy

import torch
from torch import Tensor, nn

from rsdet_blocks.activation import Activation, make_activation
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_int, check_odd
from rsdet_blocks.cond_conv import ChannelMixer, CondConv2d
from rsdet_blocks.folding import fold_own_norm
from rsdet_blocks.modes import observing
from rsdet_blocks.norm import Norm, make_norm


class CondConvDownsample(Block):
    """Halve a map with a kernel chosen for each image.

        out = SiLU(BN(conv(x, Σₖ rₖ·Wₖ)))       r as in CondConv2d

    With `factorized=True` the experts share their spatial part: Wₖ = S∘Pₖ, for one static
    kernel S and a 1×1 kernel Pₖ per expert. The mixture of the Pₖ starts as the identity.

    Shapes: (B, in_channels, H, W) to (B, out_channels, ⌈H / stride⌉, ⌈W / stride⌉).

    >>> CondConvDownsample(16, 32)(torch.randn(2, 16, 10, 9)).shape
    torch.Size([2, 32, 5, 5])
    """

    job = "downsampling"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        num_experts: int = 4,
        factorized: bool = False,
        kernel_size: int = 3,
        stride: int = 2,
        norm: Norm = "batch",
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        check_odd("kernel_size", kernel_size)
        self.stride = check_int("stride", stride)

        place = Placement(device=device, dtype=dtype)
        shape, bias = (in_channels, out_channels, kernel_size), norm is None
        self.mix: nn.Module
        self.conv: nn.Conv2d | CondConv2d
        if factorized:
            self.mix = ChannelMixer(in_channels, kernel_size=1, num_experts=num_experts, **place)
            self.conv = nn.Conv2d(*shape, stride, kernel_size // 2, bias=bias, **place)
        else:
            self.mix = nn.Identity()
            self.conv = CondConv2d(
                *shape, stride=stride, bias=bias, num_experts=num_experts, **place
            )
        self.norm = make_norm(norm, out_channels).to(**place)
        self.act = make_activation(activation).to(**place)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.norm(self.conv(self.mix(x))))

    @property
    def in_channels(self) -> int:
        return (self.mix if isinstance(self.mix, CondConv2d) else self.conv).in_channels

    @property
    def out_channels(self) -> int:
        return self.conv.out_channels

    def fuse_layers(self) -> None:
        fold_own_norm(self)  # the factors stay apart: multiplied out, they would triple the weights

    @classmethod
    def from_conv(
        cls, layer: nn.Module, num_experts: int = 4, *, factorized: bool = False
    ) -> "CondConvDownsample":
        """A new block that starts with the outputs of a trained layer.

        `layer` is an `nn.Conv2d`, or a module that runs one, a norm and an activation in turn,
        as `ConvNormAct` and the like of timm, torchvision and Ultralytics do.

        >>> layer = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()).eval()
        >>> x = torch.randn(2, 8, 10, 10)
        >>> torch.allclose(CondConvDownsample.from_conv(layer)(x), layer(x), atol=1e-5)
        True
        """
        problem = (
            "layer must be an nn.Conv2d, or run one, a norm and an activation in turn; "
            f"got a {type(layer).__name__}"
        )
        if not isinstance(layer, nn.Module):
            raise TypeError(problem)
        conv, *rest = copy.deepcopy([*layer.children()] or [layer])
        if not isinstance(conv, nn.Conv2d) or len(rest) > 2:
            raise TypeError(problem)

        place = Placement(device=conv.weight.device, dtype=conv.weight.dtype)
        widths, stride = (conv.in_channels, conv.out_channels), conv.stride[0]
        block = cls(*widths, num_experts=num_experts, factorized=factorized, stride=stride, **place)
        block.conv = conv if factorized else CondConv2d.from_conv(conv, num_experts)
        block.norm, block.act = [*rest, nn.Identity(), nn.Identity()][:2]
        block.train(layer.training)
        for own, given in zip((block.norm, block.act), [*layer.children()][1:], strict=False):
            own.train(given.training)  # a frozen norm stays so

        with observing(layer), observing(block):  # the order of children proves nothing
            x = torch.randn(2, conv.in_channels, 16, 16, **place)
            expected, actual = layer(x).float(), block(x).float()
        if actual.shape != expected.shape or (actual - expected).norm() > 0.05 * expected.norm():
            raise ValueError(f"{problem}, whose forward does something else")
        return block
