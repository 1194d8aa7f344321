"""A convolution that learns faster on a CPU."""

from typing import Any

from torch import Tensor, nn

from rsdet_blocks import functional


class Conv2d(nn.Conv2d):
    """An `nn.Conv2d` that calls `functional.conv2d`. It pads with zeros, by a number of cells."""

    def forward(self, x: Tensor) -> Tensor:
        stride, dilation = list(self.stride), list(self.dilation)
        padding = [int(self.padding[0]), int(self.padding[1])]
        return functional.conv2d(x, self.weight, self.bias, stride, padding, dilation, self.groups)


def depthwise(channels: int, rows: int, columns: int, dilation: int = 1, **place: Any) -> Conv2d:
    """One with odd sides and a bias, which keeps the size."""
    padding = dilation * (rows // 2), dilation * (columns // 2)
    return Conv2d(channels, channels, (rows, columns), 1, padding, dilation, channels, **place)
