"""Conditionally parameterised convolution, as used by ORSSO-DETR (section 3.2.4, equation 8)."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks.block import Block, Device, Placement, is_channels_last
from rsdet_blocks.checks import check_divides, check_int, check_odd
from rsdet_blocks.convolve import convolve


class CondConv2d(Block):
    """A convolution whose kernel is a mixture of experts, chosen for each image.

        r   = σ(router(mean over H and W of x))     a weight for each expert
        out = conv(x, Σₖ rₖ·Wₖ) + bias

    `weight` stacks the experts along its first axis. `padding` defaults to the one that keeps
    the size at stride 1. The optional bias is shared by the experts.

    Shapes: (B, in_channels, H, W) to (B, out_channels, ⌈H / stride⌉, ⌈W / stride⌉).

    >>> CondConv2d(8, 16, kernel_size=3, num_experts=4)(torch.randn(2, 8, 10, 10)).shape
    torch.Size([2, 16, 10, 10])
    """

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
        super().__init__(in_channels, out_channels)
        self.kernel_size = check_int("kernel_size", kernel_size)
        self.stride = check_int("stride", stride)
        self.dilation = check_int("dilation", dilation)
        if padding is None:
            padding = dilation * (check_odd("kernel_size", kernel_size) // 2)
        self.padding = check_int("padding", padding, minimum=0)
        self.groups = check_divides(
            "groups", groups, in_channels=in_channels, out_channels=self.out_channels
        )
        self.num_experts = check_int("num_experts", num_experts)

        place = Placement(device=device, dtype=dtype)
        self.router = nn.Linear(in_channels, num_experts, **place)
        # Four axes, because Module.to(memory_format=channels_last) fails on a fifth.
        shape = (num_experts * self.out_channels, in_channels // groups, kernel_size, kernel_size)
        self.weight = nn.Parameter(torch.empty(shape, **place))
        self.bias = nn.Parameter(torch.empty(self.out_channels, **place)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.router.reset_parameters()
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        # With every rₖ near 1/2, this gives the mixture the variance of a new nn.Conv2d.
        spread = 2 * bound / math.sqrt(self.num_experts)
        nn.init.uniform_(self.weight, -spread, spread)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        routing = self.router(x.mean(dim=(2, 3))).sigmoid()
        y = self._fastest_form(x)(x, routing)
        if self.bias is not None:
            y = y + self.bias.to(y.dtype)[:, None, None]
        return self.match_layout(y, x)

    @property
    def _is_pointwise(self) -> bool:
        return (self.kernel_size, self.stride, self.padding) == (1, 1, 0)

    def _fastest_form(self, x: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """All forms give the same result."""
        if self._is_pointwise:
            return self._patches
        if torch.onnx.is_in_onnx_export():
            return self._mixed_outputs
        # In a graph, the last two would keep the batch size as a constant.
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or x.shape[0] == 0:
            return self._patches
        return self._each_image if x.is_cpu or len(x) == 1 else self._as_groups

    def _each_image(self, x: Tensor, routing: Tensor) -> Tensor:
        """One call an image, which keeps the layout. For devices on which a call costs little."""
        pairs = zip(x.split(1), self._kernels(routing).split(self.out_channels), strict=True)
        results = [self._convolve(image, kernel) for image, kernel in pairs]
        return torch.cat(results) if len(results) > 1 else results[0]

    def _as_groups(self, x: Tensor, routing: Tensor) -> Tensor:
        """One call, in which each image is a group of channels."""
        groups = rearrange(x, "b c h w -> 1 (b c) h w")
        y = self._convolve(groups, self._kernels(routing), images=len(x))
        return rearrange(y, "1 (b o) h w -> b o h w", o=self.out_channels)

    def _kernels(self, routing: Tensor) -> Tensor:
        # Mixing in the order of memory saves a copy of all the experts.
        order = "o i h w" if self.weight.is_contiguous() else "o h w i"
        experts = rearrange(self.weight, f"(k o) i h w -> k ({order})", k=self.num_experts)
        sizes = {"o": self.out_channels, "h": self.kernel_size, "w": self.kernel_size}
        return rearrange(routing @ experts, f"b ({order}) -> (b o) i h w", **sizes)

    def _convolve(self, x: Tensor, kernels: Tensor, images: int = 1) -> Tensor:
        if (groups := images * self.groups) == self.dilation == 1:
            return convolve(x, kernels, self.stride, self.padding)
        return F.conv2d(x, kernels, None, self.stride, self.padding, self.dilation, groups)

    def _patches(self, x: Tensor, routing: Tensor) -> Tensor:
        """The same arithmetic as a batched matrix product, in which the batch size is free."""
        reach = self.dilation * (self.kernel_size - 1) + 1
        height = (x.shape[2] + 2 * self.padding - reach) // self.stride + 1
        width = (x.shape[3] + 2 * self.padding - reach) // self.stride + 1
        if self._is_pointwise:
            patches = x.flatten(2)
        else:
            patches = F.unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)
        patches = patches.unflatten(1, (self.groups, -1))
        kernels = routing @ self.weight.reshape(self.num_experts, -1)
        kernels = kernels.unflatten(1, (self.groups, self.out_channels // self.groups, -1))
        if is_channels_last(x):  # and so is the result
            y = (patches.transpose(2, 3) @ kernels.transpose(2, 3)).transpose(2, 3)
        else:
            y = kernels @ patches
        return y.reshape(x.shape[0], self.out_channels, height, width)

    def _mixed_outputs(self, x: Tensor, routing: Tensor) -> Tensor:
        """Run every expert and mix the results: more work, but the kernels are constants."""
        kernels = rearrange(
            self.weight, "(k g o) i h w -> (g k o) i h w", k=self.num_experts, g=self.groups
        )
        y = self._convolve(x, kernels)
        y = rearrange(y, "b (g k o) h w -> b k (g o) h w", k=self.num_experts, g=self.groups)
        return (y * routing[..., None, None, None]).sum(1)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"groups={self.groups}, bias={self.bias is not None}, num_experts={self.num_experts}"
        )
