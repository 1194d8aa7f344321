"""The blocks' equations, written plainly in torch, as people paste them.

Each class takes the arguments of our block of that name, and has its tensors in the same order.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, size: int = 1, eps: float = 1e-5) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, eps), nn.SiLU())


def depthwise(width: int, rows: int, columns: int, dilation: int = 1) -> nn.Module:
    padding = rows // 2 * dilation, columns // 2 * dilation
    return nn.Conv2d(width, width, (rows, columns), 1, padding, dilation, groups=width)


class FCM(nn.Module):
    def __init__(self, width: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.narrow = narrow = width // 4
        deep = (conv(narrow, narrow, kernel_size) for _ in range(2))
        self.semantic = nn.Sequential(*deep, conv(narrow, width))
        self.spatial = conv(width - narrow, width)
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.pixel_gate = nn.Sequential(nn.Conv2d(width, 1, 1), nn.BatchNorm2d(1))
        self.project = conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        semantic, spatial = self.semantic(x[:, : self.narrow]), self.spatial(x[:, self.narrow :])
        by_channel = self.depthwise(semantic).mean((2, 3), keepdim=True).sigmoid()
        return self.project(semantic * self.pixel_gate(spatial).sigmoid() + spatial * by_channel)


class EUCB(nn.Module):
    def __init__(self, width: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(
            width, width, kernel_size, 1, kernel_size // 2, groups=width, bias=False
        )
        self.norm, self.pointwise = nn.BatchNorm2d(width), nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.depthwise(F.interpolate(x, scale_factor=2, mode="bilinear"))).relu()
        return self.pointwise(y.unflatten(1, (4, -1)).transpose(1, 2).flatten(1, 2))


class C3K2(nn.Module):
    def __init__(
        self, inputs: int, width: int = 0, num_blocks: int = 2, kernel_size: int = 3
    ) -> None:
        super().__init__()
        width = width or inputs
        half, quarter = width // 2, width // 4
        self.expand = conv(inputs, width)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(conv(half, quarter, kernel_size), conv(quarter, half, kernel_size))
            for _ in range(num_blocks)
        )
        self.merge = conv((2 + num_blocks) * half, width)

    def forward(self, x: Tensor) -> Tensor:
        maps = list(self.expand(x).chunk(2, dim=1))
        for bottleneck in self.bottlenecks:
            maps.append(maps[-1] + bottleneck(maps[-1]))
        return self.merge(torch.cat(maps, dim=1))


class Res2Unit(nn.Module):
    def __init__(self, width: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.expand = conv(width, width, eps=1e-3)
        self.chain = nn.ModuleList(
            conv(width // 4, width // 4, kernel_size, 1e-3) for _ in range(3)
        )
        self.merge = conv(width, width, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        xs = self.expand(x).chunk(4, dim=1)
        ys = [xs[0]]
        for i, layer in enumerate(self.chain, 1):
            ys.append(layer(xs[i] if i == 1 else xs[i] + ys[-1]))
        return x + self.merge(torch.cat(ys, dim=1))


class DenseBlock(nn.Module):
    def __init__(self, width: int, kernel_size: int = 3) -> None:
        super().__init__()
        half, growth = width // 2, width // 8
        self.reduce = conv(width, half, eps=1e-3)
        self.layers = nn.ModuleList(
            nn.Sequential(
                conv(half + i * growth, growth, 1, 1e-3), conv(growth, growth, kernel_size, 1e-3)
            )
            for i in range(4)
        )
        self.merge = conv(width, width, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.reduce(x)
        for layer in self.layers:
            x = torch.cat([x, layer(x)], dim=1)
        return self.merge(x)


class DyT(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([0.5]))
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.alpha * x) * self.weight + self.bias


class DyT2d(DyT):
    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.alpha * x) * self.weight[:, None, None] + self.bias[:, None, None]


class Derf(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha, self.shift = nn.Parameter(torch.tensor([0.5])), nn.Parameter(torch.zeros(1))
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.erf(self.alpha * x + self.shift) * self.weight + self.bias


class Derf2d(Derf):
    def forward(self, x: Tensor) -> Tensor:
        y = torch.erf(self.alpha * x + self.shift)
        return y * self.weight[:, None, None] + self.bias[:, None, None]


class CondConv2d(nn.Module):
    """timm's layer, which leaves the router to its user."""

    def __init__(self, width: int, kernel_size: int = 3, stride: int = 1, groups: int = 1) -> None:
        from timm import layers

        super().__init__()
        geometry = kernel_size, stride, kernel_size // 2
        self.conv = layers.CondConv2d(width, width, *geometry, groups=groups, num_experts=4)
        self.router = nn.Linear(width, 4)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x, self.router(x.mean((2, 3))).sigmoid())


class CondConvDownsample(nn.Sequential):
    def __init__(self, width: int, kernel_size: int = 3) -> None:
        super().__init__(CondConv2d(width, kernel_size, 2), nn.BatchNorm2d(width), nn.SiLU())


class DySample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(width, 32, 1)
        nn.init.normal_(self.offsets.weight, std=0.001)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        offsets = F.pixel_shuffle(0.25 * self.offsets(x), 2).reshape(-1, 2, 2 * height, 2 * width)
        sides = (torch.arange(2 * n, device=x.device) / 2 + 0.25 for n in (width, height))
        points = torch.stack(torch.meshgrid(*sides, indexing="xy")) + offsets
        grid = 2 * points.permute(0, 2, 3, 1) / points.new_tensor([width, height]) - 1
        groups = x.reshape(4 * batch, -1, height, width)
        y = F.grid_sample(groups, grid, padding_mode="border", align_corners=False)
        return y.reshape(batch, channels, 2 * height, 2 * width)


class CARAFE(nn.Module):
    """It unfolds before it upsamples, which takes a quarter of the memory of the other order."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.compress, self.encode = nn.Conv2d(width, 64, 1), nn.Conv2d(64, 100, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        weights = self.encode(self.compress(x)).reshape(batch, 25, 4, height, width).softmax(1)
        cells = F.unfold(x, 5, padding=2).reshape(batch, channels, 25, height, width)
        y = torch.einsum("bcnhw,bnshw->bcshw", cells, weights)
        return F.pixel_shuffle(y.flatten(1, 2), 2)


class SPDConv(nn.Module):
    def __init__(self, width: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.merge = conv(4 * width, width, kernel_size)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        return self.merge(torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], dim=1))


class LSK(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.near, self.far = depthwise(width, 5, 5), depthwise(width, 7, 7, 3)
        self.u, self.v = nn.Conv2d(width, width // 2, 1), nn.Conv2d(width, width // 2, 1)
        self.select, self.expand = nn.Conv2d(2, 2, 7, padding=3), nn.Conv2d(width // 2, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        a = self.near(x)
        u, v = self.u(a), self.v(self.far(a))
        both = torch.cat([u, v], dim=1)
        pooled = torch.cat([both.mean(1, keepdim=True), both.max(1, keepdim=True).values], dim=1)
        m = self.select(pooled).sigmoid()
        return x * self.expand(u * m[:, :1] + v * m[:, 1:])


class StripConv(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        strips = depthwise(width, 1, 19), depthwise(width, 19, 1)
        self.gate = nn.Sequential(depthwise(width, 5, 5), *strips, nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


class CAA(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, last = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        strips = depthwise(width, 1, 11), depthwise(width, 11, 1)
        self.gate = nn.Sequential(nn.AvgPool2d(7, 1, 3), first, *strips, last)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x).sigmoid()


class MKP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        small, middle, large = (depthwise(width, size, size) for size in (3, 5, 7))
        self.branch = nn.Sequential(small, conv(width, width), middle, conv(width, width), large)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)
