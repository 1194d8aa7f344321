"""Blocks that are added after a backbone's stage or before the head, and start as the identity."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import insert
from rsdet_blocks.modes import observing
from rsdet_reference.errors import InputError

MakeBlock = Callable[[int], nn.Module]
_SIDE = 64


def on_every_level(make: MakeBlock, levels: int, width: int) -> nn.ModuleList:
    holders = nn.ModuleList(nn.Sequential(nn.Identity()) for _ in range(levels))
    for holder in holders:
        insert(holder, make, after="0", example=torch.zeros(1, width, 8, 8))
    return holders


@torch.no_grad()
def after_stage(backbone: nn.Module, stride: int, make: MakeBlock, in_channels: int) -> str:
    """Insert a block where a backbone gives its map of that stride, and return the layer's name."""
    images, names = (
        torch.zeros(1, in_channels, _SIDE, _SIDE),
        {m: n for n, m in backbone.named_modules()},
    )
    outputs: list[tuple[nn.Module, Any]] = []
    with ExitStack() as hooks, observing(backbone):
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(lambda m, _, y: outputs.append((m, y))))
        maps: dict[int, Tensor] = {_SIDE // own.shape[2]: own for own in backbone(images)}
    if stride not in maps:
        raise InputError(f"this model reads no stage{stride}; its backbone gives strides {[*maps]}")
    # The outermost layer that gives this very map is the last to end.
    name = [names[layer] for layer, y in outputs if y is maps[stride]][-1]
    insert(backbone, make, after=name, example=images)
    return name
