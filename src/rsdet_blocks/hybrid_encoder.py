"""ORSSO-DETR's encoder (section 3.2), as a neck for any feature pyramid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.aifi import AIFI
from rsdet_blocks.block import Device, Fusable
from rsdet_blocks.c3k2 import C3K2
from rsdet_blocks.checks import check_divides, check_feature_map, check_int
from rsdet_blocks.cond_conv_downsample import CondConvDownsample
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fcm import FCM
from rsdet_blocks.folding import chain
from rsdet_blocks.rep_fusion import RepFusion


class HybridEncoder(Fusable):
    """Attend on the coarsest map, then fuse the levels top-down and bottom-up.

    With the six switches on this is ORSSO-DETR's encoder, and with them off RT-DETR-R18's.

    Shapes: a list of maps, finest first, each half the size of the one before, rounded either
    way, to a list of maps of the same sizes with `out_channels` each.

    >>> neck = HybridEncoder([24, 40, 112], 64)
    >>> maps = [torch.randn(2, c, side, side) for c, side in [(24, 25), (40, 13), (112, 7)]]
    >>> [tuple(y.shape[1:]) for y in neck(maps)]
    [(64, 25, 25), (64, 13, 13), (64, 7, 7)]
    """

    expands_early = False  # `fuse` has moved the top-down fusions' first layers into their inputs

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        *,
        eucb: bool = True,
        dyconv: bool = True,
        c3k2: bool = True,
        fcm: bool = True,
        dyt: bool = True,
        refine: bool = True,
        c3k2_blocks: int = 1,
        factorized: bool = True,
        heads: int | None = None,
        feedforward: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(in_channels, Sequence) or len(in_channels) < 2:
            raise ValueError(f"in_channels must list two levels or more, got {in_channels!r}")
        width = check_int("out_channels", out_channels, minimum=2)
        heads = math.gcd(width, 8) if heads is None else heads
        check_divides("heads", heads, out_channels=width)
        check_int("c3k2_blocks", c3k2_blocks)
        feedforward = 4 * width if feedforward is None else check_int("feedforward", feedforward)
        self.in_channels, self.out_channels, self.refine = list(in_channels), width, refine

        def between_levels(make: Callable[[], nn.Module]) -> nn.ModuleList:
            return nn.ModuleList(make() for _ in in_channels[1:])  # in the order of their use

        def fusion() -> nn.Module:
            if c3k2:
                return C3K2(2 * width, width, num_blocks=c3k2_blocks)
            return RepFusion(2 * width, width)

        def upsample() -> nn.Module:
            return EUCB(width) if eucb else nn.Upsample(scale_factor=2)

        def downsample() -> nn.Module:
            if dyconv:
                return CondConvDownsample(width, factorized=factorized)
            return ConvNormAct(width, kernel_size=3, stride=2)

        lateral_activation = "relu" if refine else "silu"
        self.inputs = nn.ModuleList(ConvNormAct(c, width, activation=None) for c in in_channels)
        self.aifi = AIFI(width, heads, feedforward, dyt=dyt)
        self.laterals = between_levels(lambda: ConvNormAct(width, activation=lateral_activation))
        self.upsamples = between_levels(upsample)
        self.top_down = between_levels(fusion)
        self.fcms = between_levels(lambda: FCM(width) if fcm else nn.Identity())
        self.downsamples = between_levels(downsample)
        self.bottom_up = between_levels(fusion)
        self.to(device=device, dtype=dtype)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        self._check_input(maps)
        *finer_maps, x = [project(m) for project, m in zip(self.inputs, maps, strict=True)]
        x = self.aifi(x)

        laterals = []
        for step, finer in enumerate(finer_maps[::-1]):
            laterals.append(self.laterals[step](x))
            trunk = x if self.refine else laterals[-1]
            x = self._merge_down(step, self.upsamples[step](trunk), finer)
            x = self.fcms[step](x)

        outputs = [x]
        for step, lateral in enumerate(laterals[::-1]):
            x = self.bottom_up[step](_beside(self.downsamples[step](x), lateral))
            outputs.append(x)
        return [self.match_layout(y, maps[0]) for y in outputs]

    def _merge_down(self, step: int, upsampled: Tensor, finer: Tensor) -> Tensor:
        fusion: Any = self.top_down[step]
        if not self.expands_early:
            return fusion(_beside(upsampled, finer))
        return fusion.after_expanding(fusion.expand.act(_fitted(upsampled, finer) + finer))

    def fuse_own_layers(self) -> None:
        """A top-down C3K2 starts with a 1×1 on two maps that each come straight from a 1×1.

        Multiplied out, the three become two, whose results are added.
        """
        triples: list[Any] = list(
            zip(self.upsamples, self.inputs[-2::-1], self.top_down, strict=True)
        )
        if not all(
            (type(up), type(fusion)) == (EUCB, C3K2)
            and type(side.norm) is type(fusion.expand.norm) is nn.Identity
            for up, side, fusion in triples
        ):
            return
        for up, side, fusion in triples:
            of_upsampled, of_finer = fusion.expand.conv.weight.chunk(2, dim=1)
            up.pointwise = chain(up.pointwise, of_upsampled, None)
            side.conv = chain(side.conv, of_finer, fusion.expand.conv.bias)
            fusion.expand.conv = nn.Identity()
        self.expands_early = True

    def _check_input(self, maps: Sequence[Tensor]) -> None:
        expected = f"HybridEncoder expects a list of {len(self.in_channels)} maps, finest first"
        if not isinstance(maps, (list, tuple)):
            raise TypeError(f"{expected}, got a {type(maps).__name__}")
        if len(maps) != len(self.in_channels):
            raise ValueError(f"{expected}, got {len(maps)}")
        for level, x in enumerate(maps):
            check_feature_map(self, x, self.in_channels[level])
            if level and not torch.jit.is_tracing() and not _is_half(x, maps[level - 1]):
                sizes = [tuple(m.shape[2:]) for m in maps[: level + 1]]
                raise ValueError(f"{expected}, each half the size of the last, got sizes {sizes}")


def _is_half(coarse: Tensor, fine: Tensor) -> bool:
    return all(abs(2 * coarse.shape[axis] - fine.shape[axis]) <= 1 for axis in (2, 3))


def _beside(resampled: Tensor, x: Tensor) -> Tensor:
    return torch.cat([_fitted(resampled, x), x], dim=1)


def _fitted(resampled: Tensor, x: Tensor) -> Tensor:
    """Where a side of x was odd, the resampled map gains or loses its last line."""
    rows, columns = x.shape[2] - resampled.shape[2], x.shape[3] - resampled.shape[3]
    if torch.jit.is_tracing() or rows or columns:
        return F.pad(resampled, (0, columns, 0, rows))
    return resampled
