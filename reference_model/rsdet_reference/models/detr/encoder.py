"""The hybrid encoder, where all of ORSSO-DETR's changes lie."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from rsdet_blocks import C3K2, EUCB, FCM, CondConvDownsample, ConvNormAct
from rsdet_reference.models.detr.aifi import AIFI
from rsdet_reference.models.detr.config import DetrConfig
from rsdet_reference.models.detr.rep_fusion import RepFusion


class HybridEncoder(nn.Module):
    """Attend on the coarsest map, then fuse the levels top-down and bottom-up.

    Maps come and go finest first. Each list of layers is in the order of its use.
    """

    def __init__(self, in_channels: Sequence[int], config: DetrConfig) -> None:
        super().__init__()
        width = config.width
        self.refine = config.refine

        def between_levels(make: Callable[[], nn.Module]) -> nn.ModuleList:
            return nn.ModuleList(make() for _ in in_channels[1:])

        def fusion() -> nn.Module:
            if config.c3k2:
                return C3K2(2 * width, width, num_blocks=config.c3k2_blocks)
            return RepFusion(2 * width, width)

        def upsample() -> nn.Module:
            return EUCB(width) if config.eucb else nn.Upsample(scale_factor=2)

        def downsample() -> nn.Module:
            if config.dyconv:
                return CondConvDownsample(width, factorized=config.factorized)
            return ConvNormAct(width, kernel_size=3, stride=2)

        lateral_activation = "relu" if config.refine else "silu"
        self.inputs = nn.ModuleList(ConvNormAct(c, width, activation=None) for c in in_channels)
        self.aifi = AIFI(width, config.heads, config.feedforward, dyt=config.dyt)
        self.laterals = between_levels(lambda: ConvNormAct(width, activation=lateral_activation))
        self.upsamples = between_levels(upsample)
        self.top_down = between_levels(fusion)
        self.fcms = between_levels(lambda: FCM(width) if config.fcm else nn.Identity())
        self.downsamples = between_levels(downsample)
        self.bottom_up = between_levels(fusion)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        *finer_maps, x = (project(m) for project, m in zip(self.inputs, maps, strict=True))
        x = self.aifi(x)

        laterals = []
        for step, finer in enumerate(reversed(finer_maps)):
            laterals.append(self.laterals[step](x))
            trunk = x if self.refine else laterals[-1]
            x = self.top_down[step](torch.cat([self.upsamples[step](trunk), finer], dim=1))
            x = self.fcms[step](x)

        outputs = [x]
        for step, lateral in enumerate(reversed(laterals)):
            x = self.bottom_up[step](torch.cat([self.downsamples[step](x), lateral], dim=1))
            outputs.append(x)
        return outputs
