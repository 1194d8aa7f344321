"""Removing whole channels from models that hold the blocks, with Torch-Pruning."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from rsdet_blocks import CARAFE, EUCB, LSK, CondConv2d, DySample, Res2Unit, SPDConv
from rsdet_blocks.block import Block
from rsdet_blocks.gain import Gain
from rsdet_blocks.squash import Squash


def pruner_options(model: nn.Module, ignored_layers: Sequence[nn.Module] = ()) -> dict[str, Any]:
    """Ready `model` in place, and return the keywords that a Torch-Pruning pruner needs for it.

    The tool can't follow channels through EUCB's shuffle, so that moves into the weights, which
    changes no output. Nor can it follow the groups of Res2Unit and DySample, or LSK's mean over
    the channels. Those layers join the `ignored_layers`.
    """
    pruners: dict[type, Any] = {}
    ignored = list(ignored_layers)
    for layer in model.modules():
        if isinstance(layer, EUCB):
            layer.fuse_layers()
        elif isinstance(layer, Res2Unit):
            ignored += [layer.expand, *layer.chain]
        elif isinstance(layer, LSK):
            ignored += [layer.reduce_near, layer.reduce_far, layer.select]
        elif isinstance(layer, CARAFE | DySample):
            pruners[type(layer)] = _pruner(_Upsampler)
            ignored += [layer] if isinstance(layer, DySample) else []
        elif isinstance(layer, SPDConv):
            pruners[type(layer)] = _pruner(_Phases)
        elif isinstance(layer, CondConv2d):
            pruners[type(layer)] = _pruner(_Experts)
        elif isinstance(layer, Squash | Gain):
            pruners[type(layer)] = _pruner(_PerChannel)
    roots = [nn.modules.conv._ConvNd, nn.Linear, nn.LSTM, CondConv2d, SPDConv]
    return {
        "customized_pruners": pruners,
        "ignored_layers": ignored,
        "root_module_types": roots,
        "iterative_steps": 1,  # after a step the tool no longer knows where a map is split
    }


def _pruner(methods: type) -> Any:
    base = import_module("torch_pruning").BasePruningFunc
    return type(methods.__name__, (methods, base), {})()


class _Widths:
    def get_out_channels(self, layer: Block) -> int:
        return layer.out_channels

    def get_in_channels(self, layer: Block) -> int:
        return layer.in_channels


class _Experts(_Widths):
    def prune_out_channels(self, layer: CondConv2d, idxs: Sequence[int]) -> nn.Module:
        experts = _ungrouped(layer).weight.unflatten(0, (layer.num_experts, -1))
        layer.weight = nn.Parameter(_without(experts, idxs, dim=1).flatten(0, 1))
        if layer.bias is not None:
            layer.bias = _without(layer.bias, idxs, dim=0)
        return layer

    def prune_in_channels(self, layer: CondConv2d, idxs: Sequence[int]) -> nn.Module:
        layer.weight = _without(_ungrouped(layer).weight, idxs, dim=1)
        layer.router.weight = _without(layer.router.weight, idxs, dim=1)
        layer.router.in_features = layer.router.weight.shape[1]
        return layer


class _Upsampler(_Widths):
    def prune_out_channels(self, layer: CARAFE, idxs: Sequence[int]) -> nn.Module:
        _pruner_of(layer.compress).prune_in_channels(layer.compress, idxs)
        return layer

    prune_in_channels = prune_out_channels


class _Phases(_Widths):
    def prune_out_channels(self, layer: SPDConv, idxs: Sequence[int]) -> nn.Module:
        for part in layer.merge.children():
            _pruner_of(part).prune_out_channels(part, idxs)
        return layer

    def prune_in_channels(self, layer: SPDConv, idxs: Sequence[int]) -> nn.Module:
        phases = [phase * layer.in_channels + index for phase in range(4) for index in idxs]
        _pruner_of(layer.merge.conv).prune_in_channels(layer.merge.conv, phases)
        return layer


def _pruner_of(layer: nn.Module) -> Any:
    """The tool's own, for one of torch's layers."""
    tool = import_module("torch_pruning")
    return tool.DependencyGraph().get_pruner_of_module(layer)


class _PerChannel:
    def prune_out_channels(self, layer: Any, idxs: Sequence[int]) -> nn.Module:
        for name, parameter in list(layer.named_parameters()):
            if name in ("weight", "bias"):
                setattr(layer, name, _without(parameter, idxs, dim=0))
        return layer

    def get_out_channels(self, layer: Any) -> int:
        return len(layer.weight)

    prune_in_channels, get_in_channels = prune_out_channels, get_out_channels


def _ungrouped(layer: CondConv2d) -> CondConv2d:
    if layer.groups > 1:
        raise ValueError("a CondConv2d with groups can't be pruned, nor can the layer before it")
    return layer


def _without(weight: Tensor, removed: Sequence[int], dim: int) -> nn.Parameter:
    kept = sorted(set(range(weight.shape[dim])) - set(removed))
    return nn.Parameter(weight.detach()[(slice(None),) * dim + (kept,)], weight.requires_grad)
