"""The blocks that run through the contract suite. A new block needs a twin and a row here."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from rsdet_blocks import (
    C3K2,
    EUCB,
    FCM,
    CondConv2d,
    CondConvDownsample,
    ConvNormAct,
    DenseBlock,
    DyT,
    DyT2d,
    Res2Unit,
)
from tests.blocks import twins
from tests.helpers import redraw


@dataclass(frozen=True)
class Case:
    block: type
    twin: Callable
    options: dict = field(default_factory=dict)
    side: Callable = lambda n: n  # of the output, given that of the input
    keeps_width: bool = False
    width_step: int = 1  # widths are multiples of this

    def __str__(self):
        return "-".join([self.block.__name__, *(f"{k}={v}" for k, v in self.options.items())])

    def build(self, in_channels=8, out_channels=6, **placement):
        widths = [in_channels] if self.keeps_width else [in_channels, out_channels]
        return self.block(*widths, **self.options, **placement)

    def trained(self, *widths, **placement):
        return redraw(self.build(*widths, **placement)).eval()

    def input(self, batch=2, channels=8, height=5, width=4, **placement):
        x = torch.randn(batch, channels, height, width, **placement)
        return x.movedim(1, -1).contiguous() if self.block is DyT else x

    def run_twin(self, block, x):
        tensors = dict(block.named_parameters()) | dict(block.named_buffers())
        return self.twin(x, twins.Weights(tensors, block.training), **self.options)


def halved(n):
    return (n + 1) // 2


# One for each path through the code. These also go through the slow compilers.
MAIN_CASES = [
    Case(C3K2, twins.c3k2),
    Case(FCM, twins.fcm),
    Case(EUCB, twins.eucb, side=lambda n: 2 * n),
    Case(CondConv2d, twins.cond_conv),
    Case(CondConvDownsample, twins.cond_conv_downsample, side=halved),
    Case(CondConvDownsample, twins.cond_conv_downsample, {"factorized": True}, halved),
    Case(DyT, twins.dyt, keeps_width=True),
    Case(DyT2d, twins.dyt2d, keeps_width=True),
    Case(Res2Unit, twins.res2_unit, keeps_width=True),
    Case(DenseBlock, twins.dense_block),
]

CASES = [
    *MAIN_CASES,
    Case(Res2Unit, twins.res2_unit, {"scales": 3, "kernel_size": 5, "activation": "gelu"}),
    Case(DenseBlock, twins.dense_block, {"num_layers": 2, "growth": 3, "kernel_size": 1}),
    Case(ConvNormAct, twins.conv_norm_act, {"kernel_size": 3, "stride": 2}, halved),
    Case(C3K2, twins.c3k2, {"num_blocks": 3, "kernel_size": 5, "activation": "gelu"}),
    Case(FCM, twins.fcm, {"split_ratio": 0.75, "project": False}, keeps_width=True),
    Case(FCM, twins.fcm, {"residual": True}, keeps_width=True),
    Case(EUCB, twins.eucb, {"residual": True}, lambda n: 2 * n, keeps_width=True),
    Case(
        EUCB,
        twins.eucb,
        {"mode": "nearest", "scale_factor": 3, "shuffle_groups": 2, "kernel_size": 5},
        side=lambda n: 3 * n,
        width_step=2,
    ),
    Case(
        CondConv2d,
        twins.cond_conv,
        {"stride": 2, "dilation": 2, "groups": 2, "bias": True, "num_experts": 3},
        side=halved,
        width_step=2,
    ),
    Case(CondConv2d, twins.cond_conv, {"kernel_size": 1, "groups": 2}, width_step=2),
    Case(
        CondConv2d, twins.cond_conv, {"kernel_size": 5, "groups": 8}, keeps_width=True, width_step=8
    ),
    Case(CondConv2d, twins.cond_conv, {"kernel_size": 2, "padding": 1}, lambda n: n + 1),
    Case(
        CondConvDownsample,
        twins.cond_conv_downsample,
        {"num_experts": 1, "kernel_size": 5, "stride": 3, "activation": None},
        side=lambda n: (n + 2) // 3,
    ),
]
