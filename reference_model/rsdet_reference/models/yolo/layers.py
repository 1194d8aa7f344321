"""The layers of the baseline."""

from collections.abc import Iterable
from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks import ConvNormAct

conv = partial(ConvNormAct, eps=1e-3, momentum=0.03)  # YOLOv5's settings of BatchNorm


class Focus(nn.Module):
    """Halve the image without losing a pixel, by moving each 2×2 patch into the channels."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = conv(4 * in_channels, out_channels, 3)

    def forward(self, images: Tensor) -> Tensor:
        patches = rearrange(images, "b c (h i) (w j) -> b h w (j i c)", i=2, j=2)
        return self.conv(patches.permute(0, 3, 1, 2))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, *, shortcut: bool) -> None:
        super().__init__()
        self.convs = nn.Sequential(conv(channels), conv(channels, kernel_size=3))
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        return x + self.convs(x) if self.shortcut else self.convs(x)


class C3(nn.Module):
    """join([units(main(x)), side(x)]), where the units are half as wide as the output."""

    def __init__(self, in_channels: int, out_channels: int, units: Iterable[nn.Module]) -> None:
        super().__init__()
        self.main = conv(in_channels, out_channels // 2)
        self.side = conv(in_channels, out_channels // 2)
        self.units = nn.Sequential(*units)
        self.join = conv(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.units(self.main(x)), self.side(x)], dim=1))


class SPP(nn.Module):
    """Spatial pyramid pooling: a map beside its maxima over 5, 9 and 13 cells."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = conv(channels, channels // 2)
        self.merge = conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.reduce(x)]
        for _ in range(3):  # each pool of 5 widens the window by 4, for less than a wider pool
            maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(maps, dim=1))
