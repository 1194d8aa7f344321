"""Bringing blocks that earlier releases pickled, as in Ultralytics checkpoints, up to date.

A pickle names a module's class and holds its attributes, and skips `__init__`. So a class that has
gone must still be found, and whatever `__init__` has gained since must be added here.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import nn

from rsdet_blocks.join import Add, Concatenate, Elsewhere

# For each module that has gone, its classes and those that now do their work.
_MOVED = {
    "convolve": {"Conv2d": "conv.Conv2d"},
    "fast": {},
    "fast.cond_conv": {"FastCondConv2d": "cond_conv.CondConv2d"},
    "fast.convolve": {"FastConv2d": "conv.Conv2d"},
    "fast.depthwise": {"FastDepthwise": "conv.Conv2d"},
    "fast.dyt": {"FastDyT": "dyt.DyT", "FastDyT2d": "dyt.DyT2d"},
    "fast.eucb": {"FastEUCB": "eucb.EUCB"},
    "kernels.layers": {
        "TritonDyT": "dyt.DyT",
        "TritonDyT2d": "dyt.DyT2d",
        "TritonEUCB": "eucb.EUCB",
        "TritonFCM": "fcm.FCM",
    },
}


def _find_class(successors: dict[str, str], name: str) -> type:
    if name not in successors:
        raise AttributeError(name)
    module, _, successor = successors[name].partition(".")
    kind = getattr(import_module(f"rsdet_blocks.{module}"), successor)
    if not name.startswith("Triton"):
        return kind

    def with_kernel(_: type) -> nn.Module:
        layer = kind.__new__(kind)
        vars(layer)["uses_kernel"] = True
        return layer

    return type(name, (), {"__new__": with_kernel})


for _path, _successors in _MOVED.items():
    sys.modules[f"rsdet_blocks.{_path}"] = _module = ModuleType(f"rsdet_blocks.{_path}")
    vars(_module).update(__getattr__=partial(_find_class, _successors), __path__=[])


def upgrade(layer: Any) -> None:
    """Called as each layer is unpickled or copied, after its children."""
    state = vars(layer)
    kinds = {kind.__name__ for kind in type(layer).__mro__ if "rsdet_blocks" in kind.__module__}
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
    if kinds & {"FCM", "EUCB", "_DynamicTanh"}:
        state.setdefault("uses_kernel", False)
    if "_DynamicTanh" in kinds:
        state.pop("num_features", None)
    if "CloseLook" in kinds and "points" not in state:
        state.update(points=5, reach=1.2)
    # These had channels-last weights, and converted their output to the layout of their input.
    if state.pop("keeps_layout", False):
        layer.to(memory_format=torch.contiguous_format)
