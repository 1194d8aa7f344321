"""CondConv without unfolding the image."""

from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from rsdet_blocks.checks import in_a_graph
from rsdet_blocks.cond_conv import CondConv2d
from rsdet_blocks.fast.convolve import convolve
from rsdet_blocks.fast.swapping import is_channels_last


class FastCondConv2d(CondConv2d):
    def forward(self, x: Tensor) -> Tensor:
        routing = self.routing_weights(self.router(x.mean(dim=(2, 3))))
        if torch.jit.is_scripting():
            y = self.convolve(x, routing)
        else:
            y = self._fastest_form(x)(x, routing)
        return y if self.bias is None else y + self.bias[:, None, None].to(y.dtype)

    @torch.jit.unused
    def _fastest_form(self, x: Tensor) -> Any:
        if isinstance(x, torch.fx.Proxy):
            return self.convolve
        if (self.kernel_size, self.stride, self.padding, self.groups) == (1, 1, 0, 1):
            return self._pointwise
        # A graph would keep the batch size as a constant, and a GPU pays for each call.
        if not in_a_graph(x) and (len(x) == 1 or (x.is_cpu and len(x))):
            return self._each_image
        return self.convolve

    def _pointwise(self, x: Tensor, routing: Tensor) -> Tensor:
        """The plain product, turned so that the result keeps the layout."""
        kernels = routing @ self.weight.reshape(self.num_experts, -1)
        kernels, pixels = kernels.unflatten(1, (self.out_channels, -1)), x.flatten(2)
        if is_channels_last(x):
            y = (pixels.transpose(1, 2) @ kernels.transpose(1, 2)).transpose(1, 2)
        else:
            y = kernels @ pixels
        return y.reshape(x.shape[0], self.out_channels, x.shape[2], x.shape[3])

    def _each_image(self, x: Tensor, routing: Tensor) -> Tensor:
        # Mixing in the order of memory saves a copy of all the experts.
        order = "o i h w" if self.weight.is_contiguous() else "o h w i"
        experts = rearrange(self.weight, f"(k o) i h w -> k ({order})", k=self.num_experts)
        sides = {"h": self.kernel_size, "w": self.kernel_size, "o": self.out_channels}
        kernels = rearrange(routing @ experts, f"b ({order}) -> (b o) i h w", **sides)
        pairs = zip(x.split(1), kernels.split(self.out_channels), strict=True)
        results = [self._conv2d(image, kernel) for image, kernel in pairs]
        return torch.cat(results) if len(results) > 1 else results[0]

    def _conv2d(self, x: Tensor, kernel: Tensor) -> Tensor:
        if self.groups == self.dilation == 1:
            return convolve(x, kernel, self.stride, self.padding)
        return F.conv2d(x, kernel, None, self.stride, self.padding, self.dilation, self.groups)
