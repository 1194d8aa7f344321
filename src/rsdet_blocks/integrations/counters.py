"""CondConv for counters that go by the kinds of the layers, such as torchinfo."""

import copy
from typing import Any

from torch import Tensor, nn

from rsdet_blocks import CondConv2d
from rsdet_blocks.surgery import replace_modules


def countable(model: nn.Module) -> nn.Module:
    """A copy with the same parameter count and convolutions, for counting only.

    Each CondConv2d becomes its router and an `nn.Conv2d`. That leaves out the mixing of the
    experts, which takes one multiply-add for each of their parameters.
    """
    return replace_modules(
        copy.deepcopy(model), lambda m: _StandIn(m) if isinstance(m, CondConv2d) else None
    )


def count_for_thop(layer: Any, _: Any, y: Tensor) -> None:
    """The convolution alone. Ultralytics 8.3 counts a 32 px image and scales the result by the
    area, which would multiply the mixing too."""
    layer.total_ops += y.numel() * layer.weight[0].numel()


class _StandIn(nn.Module):
    def __init__(self, layer: CondConv2d) -> None:
        super().__init__()
        geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
        self.in_channels, self.out_channels = layer.in_channels, layer.out_channels
        self.router = layer.router
        self.conv = nn.Conv2d(layer.in_channels, layer.out_channels, *geometry, bias=False)
        first, others = layer.weight.detach().tensor_split([layer.out_channels])
        self.conv.weight, self.conv.bias = nn.Parameter(first), layer.bias
        self.other_experts = nn.Parameter(others)

    def forward(self, x: Tensor) -> Tensor:
        self.router(x.mean(dim=(2, 3)))
        return self.conv(x)
