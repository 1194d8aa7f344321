"""Blocks as users write them."""

from torch import nn


class Widening(nn.Module):
    def __init__(self, c1, c2=64, kernel_size=1):
        super().__init__()
        self.conv = nn.Conv2d(c1, c2, kernel_size, padding="same")

    def forward(self, x):
        return self.conv(x)


class Doubling(Widening):
    def __init__(self, channels):
        super().__init__(channels, 2 * channels)


class Conv(Widening):
    pass
