"""ResNet-vd, RT-DETR's backbone: a stem of 3×3 convolutions, and shortcuts that average."""

from collections.abc import Sequence

from torch import Tensor, nn

from rsdet_blocks import ConvNormAct


class ResNetVd(nn.Module):
    """Images in 0..1 to maps at strides 8, 16 and 32."""

    def __init__(self, widths: Sequence[int], depth: int, in_channels: int = 3) -> None:
        super().__init__()
        self.channels = tuple(widths[1:])
        stem = widths[0]
        self.stem = nn.Sequential(
            ConvNormAct(in_channels, stem // 2, 3, stride=2, activation="relu"),
            ConvNormAct(stem // 2, stem // 2, 3, activation="relu"),
            ConvNormAct(stem // 2, stem, 3, activation="relu"),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.stages = nn.ModuleList()
        for index, (before, width) in enumerate(zip([stem, *widths], widths, strict=False)):
            first = ResidualBlock(before, width, stride=2 if index else 1, project=True)
            others = (ResidualBlock(width, width) for _ in range(depth - 1))
            self.stages.append(nn.Sequential(first, *others))

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        maps = [x := stage(x) for stage in self.stages]
        return maps[1:]


class ResidualBlock(nn.Module):
    def __init__(
        self, in_channels: int, out_channels: int, *, stride: int = 1, project: bool = False
    ) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            ConvNormAct(in_channels, out_channels, 3, stride=stride, activation="relu"),
            ConvNormAct(out_channels, out_channels, 3, activation=None),
        )
        self.pool = nn.AvgPool2d(stride, ceil_mode=True) if stride > 1 else nn.Identity()
        self.shortcut = (
            ConvNormAct(in_channels, out_channels, activation=None) if project else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.convs(x).add_(self.shortcut(self.pool(x))).relu_()
