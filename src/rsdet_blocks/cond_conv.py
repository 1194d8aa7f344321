"""Conditionally parameterised convolution, as used by ORSSO-DETR (section 3.2.4, equation 8)."""

import math

import torch
from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.block import Block, Device, Placement, output_width
from rsdet_blocks.checks import check_divides, check_int, check_odd


class CondConv2d(Block):
    """A convolution whose kernel is a mixture of experts, chosen for each image.

        r   = σ(router(mean over H and W of x))     a weight for each expert
        out = conv(x, Σₖ rₖ·Wₖ) + bias

    `weight` stacks the experts along its first axis. `padding` defaults to the one that keeps
    the size at stride 1. The optional bias is shared by the experts. A forward hook on
    `routing_weights` receives r.

    Shapes: (B, in_channels, H, W) to (B, out_channels, ⌈H / stride⌉, ⌈W / stride⌉).

    >>> CondConv2d(8, 16, kernel_size=3, num_experts=4)(torch.randn(2, 8, 10, 10)).shape
    torch.Size([2, 16, 10, 10])
    """

    job = "convolutions"

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        kernel_size: int = 3,
        *,
        stride: int = 1,
        padding: int | None = None,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = False,
        num_experts: int = 4,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        out_channels = output_width(in_channels, out_channels)
        self.kernel_size = check_int("kernel_size", kernel_size)
        self.stride = check_int("stride", stride)
        self.dilation = check_int("dilation", dilation)
        if padding is None:
            padding = dilation * (check_odd("kernel_size", kernel_size) // 2)
        self.padding = check_int("padding", padding, minimum=0)
        self.groups = check_divides(
            "groups", groups, in_channels=in_channels, out_channels=out_channels
        )
        self.num_experts = check_int("num_experts", num_experts)

        place = Placement(device=device, dtype=dtype)
        self.router = nn.Linear(in_channels, num_experts, **place)
        self.routing_weights = nn.Sigmoid()
        # Four axes, because Module.to(memory_format=channels_last) fails on a fifth.
        shape = (num_experts * out_channels, in_channels // groups, kernel_size, kernel_size)
        self.weight = nn.Parameter(torch.empty(shape, **place))
        self.bias = nn.Parameter(torch.empty(out_channels, **place)) if bias else None
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        routing = self.routing_weights(self.router(functional.global_mean(x)))
        geometry = self.stride, self.padding, self.dilation, self.groups
        return functional.cond_conv2d(x, routing, self.weight, self.bias, *geometry)

    @property
    def in_channels(self) -> int:
        return self.router.in_features

    @property
    def out_channels(self) -> int:
        return self.weight.shape[0] // self.num_experts

    def reset_parameters(self) -> None:
        self.router.reset_parameters()
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        # With every rₖ near 1/2, this gives the mixture the variance of a new nn.Conv2d.
        spread = 2 * bound / math.sqrt(self.num_experts)
        nn.init.uniform_(self.weight, -spread, spread)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    @torch.no_grad()
    def start_as(self, kernel: Tensor) -> None:
        """Make `kernel` the mixture for every image, until the router has learned something."""
        nn.init.zeros_(self.router.weight)
        nn.init.zeros_(self.router.bias)
        # Every rₖ is now 1/2. Equal experts would stay equal for ever, so each
        # keeps its random start, shifted so that the random parts cancel.
        experts = self.weight.unflatten(0, (self.num_experts, -1))
        experts -= experts.mean(0)
        experts += kernel * (2 / self.num_experts)

    @classmethod
    @torch.no_grad()
    def from_conv(cls, conv: nn.Conv2d, num_experts: int = 4) -> "CondConv2d":
        """A new layer that starts with the outputs of a trained convolution.

        >>> conv, x = nn.Conv2d(8, 16, 3), torch.randn(2, 8, 10, 10)
        >>> torch.allclose(CondConv2d.from_conv(conv)(x), conv(x), atol=1e-5)
        True
        """
        if not isinstance(conv, nn.Conv2d) or type(conv).forward is not nn.Conv2d.forward:
            raise TypeError(f"conv must be a plain nn.Conv2d, got a {type(conv).__name__}")
        padding = {"same": (None, None), "valid": (0, 0)}.get(str(conv.padding), conv.padding)
        pairs: list = [conv.kernel_size, conv.stride, padding, conv.dilation]
        if conv.padding_mode != "zeros" or any(rows != columns for rows, columns in pairs):
            raise ValueError(f"conv must pad with zeros and treat both axes alike, got {conv}")
        layer = cls(
            conv.in_channels,
            conv.out_channels,
            conv.kernel_size[0],
            stride=conv.stride[0],
            padding=pairs[2][0],
            dilation=conv.dilation[0],
            groups=conv.groups,
            bias=conv.bias is not None,
            num_experts=num_experts,
            device=conv.weight.device,
            dtype=conv.weight.dtype,
        )
        # Differences that are large beside a trained filter would let the router wreck it.
        sizes = conv.weight.abs().mean(dim=(1, 2, 3), keepdim=True).repeat(num_experts, 1, 1, 1)
        layer.weight.normal_().mul_(sizes / num_experts)
        layer.start_as(conv.weight)
        if layer.bias is not None and conv.bias is not None:
            layer.bias.copy_(conv.bias)
        return layer.train(conv.training)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}, num_experts={self.num_experts}"
        )


class ChannelMixer(CondConv2d):
    """A square 1×1 CondConv2d that starts as the identity."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        identity = torch.eye(self.in_channels, device=self.weight.device, dtype=self.weight.dtype)
        self.start_as(identity[:, :, None, None])
