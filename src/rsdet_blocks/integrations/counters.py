"""CondConv and CARAFE for counters that go by the kinds of the layers, such as torchinfo."""

import copy
from typing import Any

from torch import Tensor, nn

from rsdet_blocks import CARAFE, CondConv2d
from rsdet_blocks.surgery import replace_modules


def countable(model: nn.Module) -> nn.Module:
    """A copy with the same convolutions, for counting only.

    Each CondConv2d becomes its router and an `nn.Conv2d`. That leaves out the mixing of the
    experts, which takes one multiply-add for each of their parameters.
    CARAFE gets a depthwise convolution for its weighted sums, whose kernel adds to the parameters.
    """
    return replace_modules(copy.deepcopy(model), _stand_in)


def _stand_in(layer: nn.Module) -> nn.Module | None:
    if isinstance(layer, CARAFE):
        return _Reassembly(layer)
    return _Experts(layer) if isinstance(layer, CondConv2d) else None


def count_for_thop(layer: Any, _: Any, y: Tensor) -> None:
    """The convolution alone. Ultralytics 8.3 counts a 32 px image and scales the result by the
    area, which would multiply the mixing too."""
    layer.total_ops += y.numel() * layer.weight[0].numel()


class _Experts(nn.Module):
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


class _Reassembly(nn.Module):
    def __init__(self, layer: CARAFE) -> None:
        super().__init__()
        width, size = layer.in_channels, layer.kernel_size
        self.compress, self.encode, self.scale = layer.compress, layer.encode, layer.scale_factor
        like = layer.encode.weight
        self.sums = nn.Conv2d(width, width, size, padding="same", groups=width, bias=False).to(like)

    def forward(self, x: Tensor) -> Tensor:
        self.encode(self.compress(x))
        return self.sums(nn.functional.interpolate(x, scale_factor=self.scale))
