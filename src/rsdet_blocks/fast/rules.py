"""What `fuse` does to each kind of module.

A rule is given a module of the copy, whose children are done. It changes that module, or returns
one to take its place. Rules go by the exact class, as a subclass may compute something else.
"""

from collections import OrderedDict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from torch import nn

from rsdet_blocks.c3k2 import C3K2
from rsdet_blocks.cond_conv import CondConv2d
from rsdet_blocks.cond_conv_downsample import ChannelMixer, CondConvDownsample
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.dyt import DyT, DyT2d
from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fast.cond_conv import FastCondConv2d
from rsdet_blocks.fast.convolve import FastConv2d
from rsdet_blocks.fast.depthwise import FastDepthwise
from rsdet_blocks.fast.dyt import FastDyT, FastDyT2d
from rsdet_blocks.fast.eucb import FastEUCB, fold_shuffle
from rsdet_blocks.fast.folding import chain, fold_norm, is_linear
from rsdet_blocks.fast.swapping import recast
from rsdet_blocks.hybrid_encoder import HybridEncoder
from rsdet_blocks.join import Add, Elsewhere
from rsdet_blocks.rep_fusion import RepVGGUnit

Rule = Callable[[Any], nn.Module | None]
RULES: dict[type, Rule] = {}
FASTER: dict[type, type[nn.Module]] = {  # in training too
    CondConv2d: FastCondConv2d,
    ChannelMixer: FastCondConv2d,
    DyT: FastDyT,
    DyT2d: FastDyT2d,
}


def rule_for(*kinds: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def apply_rule(module: nn.Module) -> nn.Module | None:
    kind = nn.Sequential if type(module).forward is nn.Sequential.forward else type(module)
    return RULES[kind](module) if kind in RULES else None


@rule_for(*FASTER)
def _faster(layer: nn.Module) -> nn.Module:
    return recast(layer, FASTER[type(layer)])


@rule_for(FastConv2d, FastDepthwise)
def _without_its_backward_pass(conv: nn.Conv2d) -> nn.Module:
    return recast(conv, nn.Conv2d)


@rule_for(nn.Sequential)
def _fold_neighbours(layers: nn.Sequential) -> None:
    for first, second in pairwise(range(len(layers))):
        layers[first], layers[second] = fold_norm(layers[first], layers[second])


@rule_for(ConvNormAct, CondConvDownsample)
def _fold_own_norm(block: Any) -> None:
    # Factorized experts stay apart: multiplied out, they would each run in an ONNX file.
    block.conv, block.norm = fold_norm(block.conv, block.norm)
    if hasattr(block.act, "inplace"):
        block.act.inplace = True


@rule_for(EUCB, FastEUCB)
def _fold_shuffle(block: EUCB) -> nn.Module:
    fold_shuffle(block)
    return recast(block, EUCB)


@rule_for(RepVGGUnit)
def _add_branches(unit: Any) -> nn.Module | None:
    if not (is_linear(unit.wide) and is_linear(unit.point)):
        return None
    unit.wide.conv.weight.add_(F.pad(unit.point.conv.weight, (1, 1, 1, 1)))
    unit.wide.conv.bias.add_(unit.point.conv.bias)
    return nn.Sequential(OrderedDict(wide=unit.wide, act=nn.SiLU(inplace=True)))


@rule_for(HybridEncoder)
def _expand_before_joining(encoder: Any) -> None:
    """A top-down C3K2 starts with a 1×1 on two maps that each come straight from a 1×1.

    Multiplied out, the three become two, whose results are added.
    """
    steps = list(zip(encoder.upsamples, encoder.inputs[-2::-1], encoder.top_down, strict=True))
    unshared = len({layer for step in steps for layer in step}) == 3 * len(steps)
    if not unshared or not all(
        (type(up), type(fusion)) == (EUCB, C3K2)
        and up.gain is None
        and is_linear(side)
        and is_linear(fusion.expand)
        for up, side, fusion in steps
    ):
        return
    for up, side, fusion in steps:
        expand = fusion.expand.conv
        of_upsampled, of_finer = expand.weight.split([up.out_channels, side.out_channels], dim=1)
        up.pointwise = chain(up.pointwise, of_upsampled, None)
        side.conv = chain(side.conv, of_finer, expand.bias)
        fusion.expand.conv = Elsewhere(expand.out_channels)
    encoder.join_down = Add()
