import subprocess
import sys

import pytest
import torch
from torch import nn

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
    DenseBlock,
    Derf,
    DySample,
    DyT,
    DyT2d,
    Res2Unit,
    SPDConv,
    StripConv,
)
from tests.helpers import parameter_count


@pytest.mark.parametrize(
    ("block", "widths", "options", "expected"),
    [
        (C3K2, (512, 256), {}, 558_848),
        (C3K2, (512, 256), {"num_blocks": 1}, 378_240),
        (FCM, (256,), {}, 209_411),
        (EUCB, (256,), {}, 68_608),
        (CondConvDownsample, (256,), {}, 2_360_836),
        (CondConvDownsample, (256,), {"factorized": True}, 853_508),
        (DyT, (256,), {}, 513),
        (DyT2d, (256,), {}, 513),
        (DySample, (256,), {}, 8_224),
        (CARAFE, (256,), {}, 74_148),
        (SPDConv, (256,), {}, 2_359_808),
        (LSK, (256,), {}, 118_470),
        (StripConv, (256,), {}, 82_688),
        (CAA, (256,), {}, 137_728),
        (MKP, (256,), {}, 154_112),
        (Derf, (256,), {}, 514),
        (DenseBlock, (512, 256), {}, 191_744),
        (Res2Unit, (64,), {}, 2 * (64 * 64 + 128) + 3 * (9 * 16 * 16 + 32)),
    ],
)
def test_parameter_counts(block, widths, options, expected):
    assert parameter_count(block(*widths, **options)) == expected


@pytest.mark.parametrize(
    ("block", "options", "message"),
    [
        (C3K2, {"num_blocks": 0}, "num_blocks must be at least 1, got 0"),
        (C3K2, {"kernel_size": 4}, "kernel_size must be odd"),
        (C3K2, {"activation": "swirl"}, "activation must be one of .*silu.*'swirl'"),
        (C3K2, {"activation": torch.relu}, "activation must be one of"),
        (FCM, {"split_ratio": 1}, "split_ratio must lie strictly between 0 and 1"),
        (FCM, {"split_ratio": float("nan")}, "split_ratio"),
        (FCM, {"out_channels": 4, "project": False}, r"out_channels equal to in_channels \(8\)"),
        (EUCB, {"mode": "cubic"}, "mode must be 'bilinear' or 'nearest'"),
        (EUCB, {"shuffle_groups": 3}, r"shuffle_groups must divide in_channels \(8\)"),
        (EUCB, {"scale_factor": 1.5}, "scale_factor must be an integer"),
        (CondConv2d, {"num_experts": 0}, "num_experts"),
        (CondConv2d, {"out_channels": 6, "groups": 4}, r"groups must divide out_channels \(6\)"),
        (CondConv2d, {"padding": -1}, "padding must be at least 0"),
        (CondConvDownsample, {"factorized": True, "num_experts": 0}, "num_experts"),
        (C3K2, {"norm": "layer"}, "norm must be 'batch', 'group', None, or a class.*'layer'"),
        (C3K2, {"norm": nn.BatchNorm2d(8)}, "builds a module from the channels"),
        (C3K2, {"norm": nn.GroupNorm}, r"as in norm\(8\).*num_channels"),
        (FCM, {"out_channels": 4, "residual": True}, "residual=True needs out_channels equal"),
        (EUCB, {"out_channels": 4, "residual": True}, "residual=True needs out_channels equal"),
        (DySample, {"groups": 3}, r"groups must divide in_channels \(8\)"),
        (CARAFE, {"kernel_size": 4}, "kernel_size must be odd"),
        (LSK, {"dilation": 0}, "dilation must be at least 1"),
        (StripConv, {"strip_size": 18}, "strip_size must be odd"),
        (CAA, {"pool_size": 2}, "pool_size must be odd"),
        (MKP, {"kernel_sizes": 3}, "kernel_sizes must list one size or more"),
        (DyT, {"alpha": 0}, "alpha"),
        (Res2Unit, {"scales": 1}, "scales must be at least 2"),
        (DenseBlock, {"num_layers": 0}, "num_layers"),
        (DenseBlock, {"growth": 0}, "growth"),
    ],
)
def test_wrong_options_are_named(block, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        block(8, **options)


@pytest.mark.parametrize("activation", ["ReLU", nn.ReLU, nn.ReLU(), lambda: nn.ReLU()])
def test_ways_to_give_an_activation(activation):
    assert isinstance(C3K2(8, activation=activation).merge.act, nn.ReLU)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (8, 1), (64, 8), (96, 4), (1024, 32)])
def test_a_group_norm_has_wide_groups(channels, groups):
    assert C3K2(channels, norm="group").merge.norm.num_groups == groups


def test_an_activation_with_parameters_is_not_shared():
    block = C3K2(8, activation=nn.PReLU(), dtype=torch.float64)
    assert block.expand.act.weight is not block.merge.act.weight
    assert block.merge.act.weight.dtype is torch.float64


def test_importing_the_blocks_loads_no_extra():
    hosts = "fvcore timm torchvision transformers ultralytics torch_pruning rsdet_reference"
    extras = {*hosts.split(), "rsdet_blocks.kernels"}
    integrations = ("transformers", "ultralytics", "torch_pruning", "counters")
    modules = ", ".join(
        ["rsdet_blocks.testing", *(f"rsdet_blocks.integrations.{name}" for name in integrations)]
    )
    code = f"import sys, {modules}; assert not {extras} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
