"""Faster modules that can still learn."""

from typing import Any, TypeVar

import torch
from torch import nn

from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fast.convolve import FastConv2d
from rsdet_blocks.fast.depthwise import FastDepthwise
from rsdet_blocks.fast.eucb import FastEUCB
from rsdet_blocks.fast.rules import FASTER
from rsdet_blocks.fast.swapping import is_exactly, recast, swap

Module = TypeVar("Module", bound=nn.Module)


def speed_up_training(module: Module) -> Module:
    """Swap in faster modules with the same parameters, and make the weights channels-last.

    The layers inside `module` are swapped in place, and its state dict keeps its keys. If `module`
    is itself a single block, use the result. Outputs become channels-last, so code that calls
    `view` on them needs `reshape`.

    >>> from rsdet_blocks import CondConv2d
    >>> block, x = CondConv2d(8), torch.randn(2, 8, 5, 5)
    >>> torch.allclose(block(x), speed_up_training(block)(x), atol=1e-5)
    True
    """
    return swap(module.to(memory_format=torch.channels_last), _faster)


def _faster(layer: Any) -> nn.Module | None:
    if type(layer) in FASTER:
        return recast(layer, FASTER[type(layer)])
    if type(layer) is EUCB and is_exactly(layer.pointwise, nn.Conv2d):
        return recast(layer, FastEUCB)
    for kind in (FastConv2d, FastDepthwise):
        if is_exactly(layer, nn.Conv2d) and kind.suits(layer):
            return recast(layer, kind)
    return None
