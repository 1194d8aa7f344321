"""Blocks as release 0.1 pickled them. Their layout is rebuilt here from today's blocks."""

import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rsdet_blocks import CondConv2d, DyT, DyT2d, HybridEncoder, fuse
from rsdet_blocks.block import Block
from rsdet_blocks.fast.swapping import recast, swap
from rsdet_blocks.fcm import FCM
from rsdet_blocks.join import Add, Elsewhere
from rsdet_blocks.rep_fusion import RepVGGUnit
from tests.helpers import redraw

NEWER = [
    "channel_weights",
    "pixel_weights",
    "routing_weights",
    "gain",
    "shortcut",
    "join_down",
    "join_up",
]
PLAIN = {"FastCondConv2d": CondConv2d, "FastDyT": DyT, "FastDyT2d": DyT2d}


def as_released(module, fused):
    def age(part):
        state = vars(part)
        if isinstance(part, Block):
            state.update(in_channels=part.in_channels, out_channels=part.out_channels, fused=fused)
        if isinstance(part, DyT | DyT2d):
            state["num_features"] = part.num_features
        if isinstance(part, FCM):
            state["split_sizes"] = part.split_sizes
        if isinstance(part, HybridEncoder) and isinstance(part.join_down, Add):
            state["expands_early"] = True
        for name in NEWER:
            state.pop(name, None), part._modules.pop(name, None)

    def old_class(part):
        if type(part) is nn.Sequential and hasattr(part, "wide"):
            del part.act
            part.point = None
            return recast(part, RepVGGUnit)
        if type(part) is Elsewhere:
            return nn.Identity()
        return recast(part, PLAIN[name]) if (name := type(part).__name__) in PLAIN else None

    module.apply(age)
    module = swap(module, old_class)
    if fused and not isinstance(module, DyT | DyT2d):
        module.to(memory_format=torch.channels_last).keeps_layout = True
    return pickle.dumps(module)


@pytest.mark.parametrize("fused", [False, True])
def test_a_block(case, fused):
    if case.options.get("residual"):
        case = type(case)(case.block, case.twin, keeps_width=True)
    block, x = case.trained(), case.input()
    expected = block(x)
    loaded = pickle.loads(as_released(fuse(block) if fused else block, fused))
    for version in (loaded, fuse(loaded), pickle.loads(pickle.dumps(loaded))):
        assert_close(version(x), expected, rtol=1e-4, atol=1e-5)
        assert version(x).is_contiguous()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("c3k2", [False, True])
def test_the_encoder(c3k2, fused):
    neck = redraw(HybridEncoder([3, 5, 7], 10, c3k2=c3k2)).double().eval()
    maps = [torch.randn(2, c, side, side).double() for c, side in [(3, 9), (5, 5), (7, 3)]]
    expected = neck(maps)
    loaded = pickle.loads(as_released(fuse(neck) if fused else neck, fused))
    assert_close(loaded(maps), expected)
    assert_close(fuse(loaded)(maps), expected)


def test_the_class_of_fcms_old_channel_gate_is_found():
    assert pickle.loads(b"crsdet_blocks.fcm\nMeanOfDepthwiseConv\n.") is nn.Conv2d
