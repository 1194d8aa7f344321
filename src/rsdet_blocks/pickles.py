"""Bringing blocks that release 0.1 pickled, as in Ultralytics checkpoints, up to date.

A pickle holds a module's attributes and names its class, and skips `__init__`. So whatever
`__init__` has gained since must be added here.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from rsdet_blocks.join import Add, Concatenate, Elsewhere


def upgrade(layer: Any) -> None:
    """Called as each layer is unpickled or copied, after its children."""
    state = vars(layer)
    kinds = {kind.__name__ for kind in type(layer).__mro__ if "rsdet_blocks" in kind.__module__}
    if "RepFusion" in kinds:
        for index, unit in enumerate(layer.units):
            if getattr(unit, "point", unit) is None:  # fused
                layer.units[index] = nn.Sequential(OrderedDict(wide=unit.wide, act=nn.SiLU()))
    if "HybridEncoder" in kinds and not hasattr(layer, "join_up"):
        layer.join_down = Add() if state.pop("expands_early", False) else Concatenate()
        layer.join_up = Concatenate()
        for fusion in layer.top_down if type(layer.join_down) is Add else []:
            fusion.expand.conv = Elsewhere(2 * fusion.bottlenecks[0][0].in_channels)
    if "Block" in kinds and "in_channels" in state:
        widths = state.pop("in_channels"), state.pop("out_channels")
        if "Res2Unit" in kinds:
            layer.shortcut = widths[0] == widths[1]
        if "CondConv2d" in kinds:
            layer.routing_weights = nn.Sigmoid()
        if "FCM" in kinds:
            layer.channel_weights, layer.pixel_weights = nn.Sigmoid(), nn.Sigmoid()
            del state["split_sizes"]
        if kinds & {"FCM", "EUCB"}:
            layer.gain = None
    if "_DynamicTanh" in kinds:
        state.pop("num_features", None)
    # These had channels-last weights, and converted their output to the layout of their input.
    if state.pop("keeps_layout", False):
        layer.to(memory_format=torch.contiguous_format)
