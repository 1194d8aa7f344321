"""A convolution that learns faster on a CPU."""

from torch import Tensor, nn

from rsdet_blocks import functional


class Conv2d(nn.Conv2d):
    """An `nn.Conv2d` that calls `functional.conv2d`. It pads with zeros, by a number of cells."""

    def forward(self, x: Tensor) -> Tensor:
        stride, dilation = list(self.stride), list(self.dilation)
        padding = [int(self.padding[0]), int(self.padding[1])]
        return functional.conv2d(x, self.weight, self.bias, stride, padding, dilation, self.groups)
