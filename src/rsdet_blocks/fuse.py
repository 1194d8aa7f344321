"""An equivalent, faster copy of a model for inference."""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeVar

import torch
from torch import nn

from rsdet_blocks.block import Fusable
from rsdet_blocks.folding import fold_norm

Module = TypeVar("Module", bound=nn.Module)


def fuse(module: Module) -> Module:
    """Return a frozen copy of `module` that computes what `module.eval()` does, with less work.

    In every block, BatchNorm is folded away, exact shortcuts are taken, and weights become
    channels-last. Of other people's layers, only a Conv2d and a BatchNorm2d that follow each
    other in an `nn.Sequential` are touched. A block's output keeps the layout of its input, so
    the code around it may still call `view`; channels-last input is the fastest.

    >>> from rsdet_blocks import FCM
    >>> block, x = FCM(16).eval(), torch.randn(1, 16, 8, 8)
    >>> torch.allclose(fuse(block)(x), block(x), atol=1e-5)
    True
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got a {type(module).__name__}")
    fused = copy.deepcopy(module)
    pending = [part for part in dict.fromkeys(_outermost(fused)) if not part.fused]
    with torch.no_grad():
        _fuse_tree(fused)
    for part in pending:
        part.to(memory_format=torch.channels_last)
        part.keeps_layout = True
    return fused.eval().requires_grad_(False)


def _outermost(module: nn.Module) -> Iterator[Fusable]:
    if isinstance(module, Fusable):
        yield module
    else:
        for child in module.children():
            yield from _outermost(child)


def _fuse_tree(module: nn.Module) -> None:
    for child in module.children():
        _fuse_tree(child)
    if isinstance(module, Fusable) and not module.fused:
        module.fuse_own_layers()
        module.fused = True
    elif isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for index, (conv, norm) in enumerate(pairwise(list(module))):
            if type(conv) is nn.Conv2d and not (_has_hooks(conv) or _has_hooks(norm)):
                module[index], module[index + 1] = fold_norm(conv, norm)


def _has_hooks(module: nn.Module) -> bool:
    # Pruning and spectral norm rebuild the weight in a hook, which would undo a fold.
    return bool(module._forward_hooks or module._forward_pre_hooks)
