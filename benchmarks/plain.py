"""The blocks' equations, written plainly in torch, as people paste them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, size: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.SiLU())


class FCM(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = narrow = width // 4
        self.semantic = nn.Sequential(
            conv(narrow, narrow, 3), conv(narrow, narrow, 3), conv(narrow, width)
        )
        self.spatial = conv(width - narrow, width)
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.pixel_gate = nn.Sequential(nn.Conv2d(width, 1, 1), nn.BatchNorm2d(1))
        self.project = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        semantic, spatial = self.semantic(x[:, : self.narrow]), self.spatial(x[:, self.narrow :])
        by_channel = self.depthwise(semantic).mean((2, 3), keepdim=True).sigmoid()
        return self.project(semantic * self.pixel_gate(spatial).sigmoid() + spatial * by_channel)


class EUCB(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.norm, self.pointwise = nn.BatchNorm2d(width), nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.depthwise(F.interpolate(x, scale_factor=2, mode="bilinear"))).relu()
        return self.pointwise(y.unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2))


class C3K2(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.expand = conv(inputs, width)
        self.bottleneck = nn.Sequential(
            conv(width // 2, width // 4, 3), conv(width // 4, width // 2, 3)
        )
        self.merge = conv(3 * width // 2, width)

    def forward(self, x: Tensor) -> Tensor:
        first, second = self.expand(x).chunk(2, dim=1)
        return self.merge(torch.cat([first, second, second + self.bottleneck(second)], dim=1))


class DyT(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([0.5]))
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.alpha * x) * self.weight + self.bias


class TimmCondConv(nn.Module):
    """timm's layer leaves the router to its user."""

    def __init__(self, width: int) -> None:
        from timm.layers import CondConv2d

        super().__init__()
        self.router = nn.Linear(width, 4)
        self.conv = CondConv2d(width, width, 3, stride=2, padding=1, num_experts=4)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x, self.router(x.mean((2, 3))).sigmoid())
