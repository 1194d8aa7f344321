"""The blocks that run through the contract suite: every public one, and some of their options."""

from dataclasses import dataclass, field

import torch

from rsdet_blocks import (
    C3K2,
    CAA,
    CARAFE,
    EUCB,
    FCM,
    LSK,
    MKP,
    CondConv2d,
    CondConvDownsample,
    ConvNormAct,
    DenseBlock,
    DySample,
    Res2Unit,
    SPDConv,
    StripConv,
)
from rsdet_blocks.catalog import BLOCKS, takes_output_width
from rsdet_blocks.squash import OnLastAxis
from tests.blocks import twins
from tests.helpers import redraw

TWINS = {name.replace("_", ""): twin for name, twin in vars(twins).items()}


@dataclass(frozen=True)
class Case:
    block: type
    options: dict = field(default_factory=dict)
    same_widths: bool = False
    width_step: int = 1  # widths are multiples of this

    @property
    def keeps_width(self):
        return self.same_widths or "residual" in self.options or not takes_output_width(self.block)

    @property
    def on_tokens(self):
        return issubclass(self.block, OnLastAxis)

    def side(self, n):
        """That of the output, given that of the input."""
        if self.block.job == "upsampling":
            return n * self.options.get("scale_factor", 2)
        if "padding" in self.options:
            return n + 2 * self.options["padding"] - self.options["kernel_size"] + 1
        return -(-n // self.options.get("stride", 2 if self.block.job == "downsampling" else 1))

    def __str__(self):
        return "-".join([self.block.__name__, *(f"{k}={v}" for k, v in self.options.items())])

    def build(self, in_channels=8, out_channels=6, **placement):
        widths = [in_channels] if self.keeps_width else [in_channels, out_channels]
        return self.block(*widths, **self.options, **placement)

    def trained(self, *widths, **placement):
        return redraw(self.build(*widths, **placement)).eval()

    def input(self, batch=2, channels=8, height=5, width=4, **placement):
        x = torch.randn(batch, channels, height, width, **placement)
        return x.movedim(1, -1).contiguous() if self.on_tokens else x

    def run_twin(self, block, x):
        tensors = dict(block.named_parameters()) | dict(block.named_buffers())
        twin = TWINS[self.block.__name__.lower()]
        return twin(x, twins.Weights(tensors, block.training), **self.options)


# One for each path through the code. These also go through the slow compilers.
MAIN_CASES = [
    *(
        Case(kind, same_widths=kind is Res2Unit)
        for kind in BLOCKS.values()
        if kind is not ConvNormAct
    ),
    Case(CondConvDownsample, {"factorized": True}),
]

CASES = [
    *MAIN_CASES,
    Case(Res2Unit, {"scales": 3, "kernel_size": 5, "activation": "gelu"}),
    Case(DenseBlock, {"num_layers": 2, "growth": 3, "kernel_size": 1}),
    Case(ConvNormAct, {"kernel_size": 3, "stride": 2}),
    Case(C3K2, {"num_blocks": 3, "kernel_size": 5, "activation": "gelu"}),
    Case(FCM, {"split_ratio": 0.75, "project": False}, same_widths=True),
    Case(FCM, {"residual": True}),
    Case(EUCB, {"residual": True}),
    Case(
        EUCB,
        {"mode": "nearest", "scale_factor": 3, "shuffle_groups": 2, "kernel_size": 5},
        width_step=2,
    ),
    Case(
        CondConv2d,
        {"stride": 2, "dilation": 2, "groups": 2, "bias": True, "num_experts": 3},
        width_step=2,
    ),
    Case(CondConv2d, {"kernel_size": 1, "groups": 2}, width_step=2),
    Case(CondConv2d, {"kernel_size": 5, "groups": 8}, same_widths=True, width_step=8),
    Case(CondConv2d, {"kernel_size": 2, "padding": 1}),
    Case(CondConvDownsample, {"num_experts": 1, "kernel_size": 5, "stride": 3, "activation": None}),
]

# These take the same paths as a main case, and are only held to their twins.
OTHER_OPTIONS = [
    Case(DySample, {"scale_factor": 3, "groups": 2}),
    Case(CARAFE, {"scale_factor": 3, "kernel_size": 7, "encoder_size": 1, "hidden_channels": 4}),
    Case(SPDConv, {"kernel_size": 1, "activation": "gelu"}),
    Case(LSK, {"near_size": 3, "far_size": 5, "dilation": 2, "residual": True}),
    Case(StripConv, {"kernel_size": 3, "strip_size": 5, "residual": True}),
    Case(CAA, {"pool_size": 3, "strip_size": 5, "residual": True}),
    Case(MKP, {"kernel_sizes": (5, 3), "activation": "relu", "residual": True}),
]
