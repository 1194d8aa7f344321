"""What every block promises in the tools that researchers use on any model."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import (
    CAA,
    CARAFE,
    LSK,
    MKP,
    CondConv2d,
    CondConvDownsample,
    DySample,
    SPDConv,
    StripConv,
    fuse,
    speed_up_training,
)
from rsdet_blocks.cost import count
from rsdet_blocks.integrations.counters import countable
from rsdet_blocks.integrations.torch_pruning import pruner_options
from rsdet_blocks.testing import relative_error
from tests.blocks.cases import CASES, MAIN_CASES
from tests.helpers import parameter_count, redraw

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)
EACH_BLOCK = [case for case in CASES if case in MAIN_CASES or case.options.get("residual")]


@pytest.mark.parametrize("case", EACH_BLOCK, ids=str)
def test_torchscript_and_fx(case):
    block, x = case.trained(), case.input(batch=3)
    for version in (block, fuse(block), speed_up_training(copy.deepcopy(block))):
        torch.jit.save(torch.jit.script(version), file := io.BytesIO())
        for graph in (
            torch.jit.load(io.BytesIO(file.getvalue())),
            torch.fx.symbolic_trace(version),
        ):
            assert_close(graph(x), block(x), rtol=1e-4, atol=1e-5)


def test_torchvisions_feature_extractor(case):
    from torchvision.models.feature_extraction import create_feature_extractor

    model, x = nn.Sequential(case.trained(), nn.ReLU()).eval(), case.input()
    assert_close(create_feature_extractor(model, ["0"])(x), {"0": model[0](x)})


@pytest.mark.parametrize("prepare", [lambda block: block, fuse, speed_up_training])
@pytest.mark.parametrize("case", EACH_BLOCK, ids=str)
def test_fx_quantization(case, prepare):
    quantize_fx = pytest.importorskip("torch.ao.quantization.quantize_fx")
    settings = torch.ao.quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
    block, x = case.trained(16, 16), case.input(4, 16, 12, 12)
    observed = quantize_fx.prepare_fx(prepare(copy.deepcopy(block)), settings, (x,))
    observed(x)
    assert 0 < relative_error([quantize_fx.convert_fx(observed)(x)], [block(x)]) < 0.15


@torch.no_grad()
def silence(graph, group):
    """Make the channels that a group removes zero, so that removing them must change nothing."""
    for dependency, channels in group:
        layer = dependency.target.module
        if isinstance(layer, nn.Module) and graph.is_out_channel_pruning_fn(dependency.handler):
            for name, parameter in layer.named_parameters(recurse=isinstance(layer, SPDConv)):
                if name not in ("alpha", "shift"):
                    width = graph.get_out_channels(layer)
                    parameter.unflatten(0, (-1, width))[:, channels] = 0


@pytest.mark.parametrize("case", [c for c in EACH_BLOCK if not c.on_tokens], ids=str)
def test_torch_pruning_removes_the_channels_that_it_chose(case):
    pruning = pytest.importorskip("torch_pruning")
    model = nn.Sequential(nn.Conv2d(3, 32, 1), case.build(32, 32), nn.Conv2d(32, 4, 1))
    model, x = redraw(model).double().eval(), torch.randn(2, 3, 6, 6).double()
    expected, importance = model(x), pruning.importance.MagnitudeImportance()
    for _ in range(2):
        options = pruner_options(model, ignored_layers=[model[2]])
        assert_close(model(x), expected)
        pruner = pruning.pruner.MagnitudePruner(model, x, importance, pruning_ratio=0.25, **options)
        for group in pruner.step(interactive=True):
            silence(pruner.DG, group)
            expected = model(x)
            group.prune()
            assert_close(model(x), expected)
    left = 32 if case.block is DySample else 18  # whose groups must stay alike
    assert (model[0].out_channels, model[2].in_channels) == (left, left)
    assert_close(fuse(model)(x), expected)


def by_fvcore(block, x):
    return count(block, x).macs


def by_thop(block, x):
    return pytest.importorskip("thop").profile(block, (x,), verbose=False)[0]


def by_ptflops(block, x):
    measure = pytest.importorskip("ptflops").get_model_complexity_info
    return measure(block, tuple(x.shape[1:]), print_per_layer_stat=False, as_strings=False)[0]


def by_torchinfo(block, x):
    summary = pytest.importorskip("torchinfo").summary(countable(block), input_data=x, verbose=0)
    added = 25 * block.in_channels if isinstance(block, CARAFE) else 0
    assert summary.total_params == parameter_count(block) + added
    return summary.total_mult_adds


@pytest.mark.parametrize("counter", [by_fvcore, by_thop, by_ptflops, by_torchinfo])
@pytest.mark.parametrize(
    ("block", "options", "macs"),
    [
        (CondConvDownsample, {}, 20 * 20 * 9 * 64 * 64),
        (CondConvDownsample, {"factorized": True}, (20 * 20 * 9 + 40 * 40) * 64 * 64),
        (CondConv2d, {"groups": 4}, 40 * 40 * 9 * 16 * 64),
        (CondConv2d, {"kernel_size": 7, "groups": 64}, 40 * 40 * 49 * 64),
        (CARAFE, {}, 40 * 40 * (64 * 64 + 9 * 64 * 100 + 4 * 25 * 64)),
        (SPDConv, {}, 20 * 20 * 36 * 64 * 64),
        (LSK, {}, 40 * 40 * (96 * 64 + 74 * 64 + 196)),
        (StripConv, {}, 40 * 40 * (64 + 63) * 64),
        (CAA, {}, 40 * 40 * (128 + 22) * 64),
        (MKP, {"norm": None}, 40 * 40 * (128 + 83) * 64),
    ],
)
def test_counters_see_all_the_products(counter, block, options, macs):
    """Some also charge for each bias, activation and pooled value."""
    found = counter(block(64, **options), torch.zeros(1, 64, 40, 40))
    assert found == pytest.approx(macs, rel=0.03 if "Cond" in block.__name__ else 0.06)
