"""What every block promises in the tools that researchers use on any model."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import CondConv2d, CondConvDownsample, DyT, fuse, speed_up_training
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
            for name, parameter in layer.named_parameters(recurse=False):
                if name != "alpha":
                    width = graph.get_out_channels(layer)
                    parameter.unflatten(0, (-1, width))[:, channels] = 0


@pytest.mark.parametrize("case", [c for c in EACH_BLOCK if c.block is not DyT], ids=str)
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
    assert (model[0].out_channels, model[2].in_channels) == (18, 18)
    assert_close(fuse(model)(x), expected)


def by_thop(block, x):
    return pytest.importorskip("thop").profile(block, (x,), verbose=False)[0]


def by_ptflops(block, x):
    count = pytest.importorskip("ptflops").get_model_complexity_info
    return count(block, tuple(x.shape[1:]), print_per_layer_stat=False, as_strings=False)[0]


def by_torchinfo(block, x):
    summary = pytest.importorskip("torchinfo").summary(countable(block), input_data=x, verbose=0)
    assert summary.total_params == parameter_count(block)
    return summary.total_mult_adds


@pytest.mark.parametrize("counter", [by_thop, by_ptflops, by_torchinfo])
@pytest.mark.parametrize(
    ("block", "options", "macs"),
    [
        (CondConvDownsample, {}, 20 * 20 * 9 * 64 * 64),
        (CondConvDownsample, {"factorized": True}, (20 * 20 * 9 + 40 * 40) * 64 * 64),
        (CondConv2d, {"groups": 4}, 40 * 40 * 9 * 16 * 64),
    ],
)
def test_other_counters_see_cond_conv(counter, block, options, macs):
    assert counter(block(64, **options), torch.zeros(1, 64, 40, 40)) == pytest.approx(
        macs, rel=0.03
    )
