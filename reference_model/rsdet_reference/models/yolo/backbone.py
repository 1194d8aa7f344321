"""The backbone, whose units the `res2` switch replaces."""

from collections import OrderedDict

from torch import Tensor, nn

from rsdet_blocks import Res2Unit
from rsdet_reference.models.yolo.config import WIDTHS, YoloConfig
from rsdet_reference.models.yolo.layers import C3, SPP, Bottleneck, Focus, conv

_UNITS = {4: 1, 8: 3, 16: 3, 32: 1}  # by stride


class Backbone(nn.Module):
    """Images in 0..1 to a map for each stride from 4 to 32."""

    def __init__(self, config: YoloConfig) -> None:
        super().__init__()
        self.focus = Focus(config.in_channels, 32)
        self.stages = nn.ModuleDict()
        for stride, width in WIDTHS.items():
            half, last = width // 2, stride == 32
            units = (
                Res2Unit(half) if config.res2 else Bottleneck(half, shortcut=not last)
                for _ in range(_UNITS[stride])
            )
            layers: OrderedDict[str, nn.Module] = OrderedDict(
                down=conv(half, width, 3, stride=2),
                spp=SPP(width) if last else nn.Identity(),
                c3=C3(width, width, units),
            )
            self.stages[str(stride)] = nn.Sequential(layers)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        x = self.focus(images)
        return {stride: (x := stage(x)) for stride, stage in self.stages.items()}
