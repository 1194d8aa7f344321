"""An equivalent, faster copy of a model for inference."""

from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import nn

from rsdet_blocks.baking import baked_copy
from rsdet_blocks.folding import fold_norm
from rsdet_blocks.surgery import replace_modules

Module = TypeVar("Module", bound=nn.Module)


def fuse(module: Module) -> Module:
    """Return a frozen copy of `module` that computes what `module.eval()` does, with less work.

    In every block, BatchNorm is folded away and linear layers are merged. Of other people's
    layers, only a Conv2d and a BatchNorm that follow each other in an `nn.Sequential` are folded.
    A module that knows more defines `fuse_layers(self)`, which changes it in place. That is called
    on the copy, children first. Pruned, weight-normed and spectral-normed weights become plain.

    >>> from rsdet_blocks import FCM
    >>> block, x = FCM(16).eval(), torch.randn(1, 16, 8, 8)
    >>> torch.allclose(fuse(block)(x), block(x), atol=1e-5)
    True
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got a {type(module).__name__}")
    with torch.no_grad():
        return replace_modules(baked_copy(module), _fuse_layers).eval().requires_grad_(False)


def _fuse_layers(module: Any) -> None:
    # A subclass with a `forward` of its own may use the layers in another way than its base does.
    for kind in type(module).__mro__:
        if "fuse_layers" in vars(kind):
            module.fuse_layers()
        elif kind is nn.Sequential:
            for first, second in pairwise(range(len(module))):
                module[first], module[second] = fold_norm(module[first], module[second])
        if vars(kind).keys() & {"forward", "fuse_layers"}:
            return
