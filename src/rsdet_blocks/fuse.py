"""An equivalent, faster copy of a model for inference."""

from typing import TypeVar

import torch
from torch import nn

from rsdet_blocks.fast.baking import baked_copy
from rsdet_blocks.fast.rules import apply_rule
from rsdet_blocks.fast.swapping import swap

Module = TypeVar("Module", bound=nn.Module)


def fuse(module: Module) -> Module:
    """Return a frozen copy of `module` that computes what `module.eval()` does, with less work.

    In every block, BatchNorm is folded away and exact shortcuts are taken. Of other people's
    layers, only a Conv2d and a BatchNorm2d that follow each other in an `nn.Sequential` are
    folded. Pruned, weight-normed and spectral-normed weights become plain ones.

    >>> from rsdet_blocks import FCM
    >>> block, x = FCM(16).eval(), torch.randn(1, 16, 8, 8)
    >>> torch.allclose(fuse(block)(x), block(x), atol=1e-5)
    True
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got a {type(module).__name__}")
    with torch.no_grad():
        return swap(baked_copy(module), apply_rule).eval().requires_grad_(False)
