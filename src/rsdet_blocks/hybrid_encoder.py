"""ORSSO-DETR's encoder (section 3.2), as a neck for any feature pyramid."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.aifi import AIFI
from rsdet_blocks.block import Device, Layer
from rsdet_blocks.c3k2 import C3K2
from rsdet_blocks.checks import check_builds, check_divides, check_feature_map, check_int
from rsdet_blocks.cond_conv_downsample import CondConvDownsample
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.dyt import DyT
from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fcm import FCM
from rsdet_blocks.folding import chain, is_linear
from rsdet_blocks.join import Add, Concatenate, Elsewhere, Join
from rsdet_blocks.norm import Norm
from rsdet_blocks.rep_fusion import RepFusion
from rsdet_blocks.surgery import is_exactly

Builder = Callable[..., nn.Module]
Switch = bool | Builder


class HybridEncoder(Layer):
    """Attend on the coarsest map, then fuse the levels top-down and bottom-up.

    With the six switches on this is ORSSO-DETR's encoder, and with them off RT-DETR-R18's.
    A switch may also be a class or function that builds one's own layer for that place. It is
    given the width, and for `c3k2` the input's width and then the output's. `aifi=False` leaves
    out the attention, whose work grows with the square of the map, and with it the place for `dyt`.

    Shapes: a list of maps, finest first, each half the size of the one before, rounded either
    way, to a list of maps of the same sizes with `out_channels` each.

    >>> neck = HybridEncoder([24, 40, 112], 64)
    >>> maps = [torch.randn(2, c, side, side) for c, side in [(24, 25), (40, 13), (112, 7)]]
    >>> [tuple(y.shape[1:]) for y in neck(maps)]
    [(64, 25, 25), (64, 13, 13), (64, 7, 7)]
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        out_channels: int = 256,
        *,
        eucb: Switch = True,
        dyconv: Switch = True,
        c3k2: Switch = True,
        fcm: Switch = True,
        dyt: Switch = True,
        refine: Switch = True,
        aifi: bool = True,
        c3k2_blocks: int = 1,
        factorized: bool = True,
        heads: int | None = None,
        feedforward: int | None = None,
        norm: Norm = "batch",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(in_channels, Sequence) or len(in_channels) < 2:
            raise ValueError(f"in_channels must list two levels or more, got {in_channels!r}")
        width = check_int("out_channels", out_channels, minimum=2)
        if heads is not None:
            check_divides("heads", heads, out_channels=width)
        check_int("c3k2_blocks", c3k2_blocks)
        self.in_channels, self.out_channels = list(in_channels), width
        self.refine = refine is not False

        def place(name: str, switch: Switch, on: Builder, off: Builder) -> Callable[[], nn.Module]:
            widths = [2 * width, width] if name == "c3k2" else [width]
            if isinstance(switch, bool):
                return partial(on if switch else off, *widths)
            return partial(check_builds, name, switch, widths, "True, False")

        def between_levels(make: Callable[[], nn.Module]) -> nn.ModuleList:
            return nn.ModuleList(make() for _ in in_channels[1:])  # in the order of their use

        conv = partial(ConvNormAct, norm=norm)
        csp = partial(C3K2, num_blocks=c3k2_blocks, norm=norm)
        dynamic = partial(CondConvDownsample, factorized=factorized, norm=norm)
        fusion = place("c3k2", c3k2, csp, partial(RepFusion, norm=norm))
        lateral = place("refine", refine, partial(conv, activation="relu"), conv)
        upsample = place("eucb", eucb, partial(EUCB, norm=norm), _nearest)
        downsample = place("dyconv", dyconv, dynamic, partial(conv, kernel_size=3, stride=2))

        self.inputs = nn.ModuleList(conv(c, width, activation=None) for c in in_channels)
        token_norm = place("dyt", dyt, DyT, nn.LayerNorm)
        attention = partial(AIFI, width, heads, feedforward, norm=lambda _: token_norm())
        self.aifi = attention() if aifi else nn.Identity()
        self.laterals = between_levels(lateral)
        self.upsamples = between_levels(upsample)
        self.top_down = between_levels(fusion)
        self.fcms = between_levels(place("fcm", fcm, partial(FCM, norm=norm), nn.Identity))
        self.downsamples = between_levels(downsample)
        self.bottom_up = between_levels(fusion)
        self.join_down: Join = Concatenate()
        self.join_up: Join = Concatenate()
        self.to(device=device, dtype=dtype)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels = [project(maps[level]) for level, project in enumerate(self.inputs)]
        x = self.aifi(levels.pop())

        laterals = []
        for lateral, upsample, fusion, fcm in zip(  # noqa: B905  (TorchScript's has no `strict`)
            self.laterals, self.upsamples, self.top_down, self.fcms
        ):
            laterals.append(lateral(x))
            upsampled = upsample(x if self.refine else laterals[-1])
            x = fcm(fusion(self.join_down(upsampled, levels.pop())))

        outputs = [x]
        for downsample, fusion in zip(self.downsamples, self.bottom_up):  # noqa: B905
            x = fusion(self.join_up(downsample(x), laterals.pop()))
            outputs.append(x)
        return outputs

    def fuse_layers(self) -> None:
        """A top-down C3K2 starts with a 1×1 on two maps that each come straight from a 1×1.

        Multiplied out, the three become two, whose results are added.
        """
        steps: list[Any] = [*zip(self.upsamples, self.inputs[-2::-1], self.top_down, strict=True)]
        unshared = len({layer for step in steps for layer in step}) == 3 * len(steps)
        if not unshared or not all(
            is_exactly(up, EUCB)
            and is_exactly(up.pointwise, nn.Conv2d)
            and type(fusion) is C3K2
            and up.gain is None
            and is_linear(side)
            and is_linear(fusion.expand)
            for up, side, fusion in steps
        ):
            return
        for up, side, fusion in steps:
            expand = fusion.expand.conv
            of_upsampled, of_finer = expand.weight.split([up.out_channels, side.out_channels], 1)
            up.pointwise = chain(up.pointwise, of_upsampled, None)
            side.conv = chain(side.conv, of_finer, expand.bias)
            fusion.expand.conv = Elsewhere(expand.out_channels)
        exact, self.join_down = self.join_down.exact, Add()
        self.join_down.exact = exact

    def assume_exact_halves(self) -> None:
        """Promise that each map will be exactly half of the one before, so that none is padded.

        In an int8 graph with free sides, OpenVINO computes that padding wrongly.
        """
        for join in (self.join_down, self.join_up):
            join.exact = True

    def check_input(self, maps: Sequence[Tensor]) -> None:
        expected = f"HybridEncoder expects a list of {len(self.inputs)} maps, finest first"
        if not isinstance(maps, (list, tuple)):
            raise TypeError(f"{expected}, got a {type(maps).__name__}")
        if len(maps) != len(self.inputs):
            raise ValueError(f"{expected}, got {len(maps)}")
        project: ConvNormAct
        for level, (x, project) in enumerate(zip(maps, self.inputs, strict=True)):  # type: ignore[assignment]
            check_feature_map(self, x, project.in_channels)
            if level and not _is_half(x, maps[level - 1]):
                sizes = [tuple(m.shape[2:]) for m in maps[: level + 1]]
                raise ValueError(f"{expected}, each half the size of the last, got sizes {sizes}")


def _nearest(_: int) -> nn.Module:
    return nn.Upsample(scale_factor=2)


def _is_half(coarse: Tensor, fine: Tensor) -> bool:
    return all(abs(2 * coarse.shape[axis] - fine.shape[axis]) <= 1 for axis in (2, 3))
