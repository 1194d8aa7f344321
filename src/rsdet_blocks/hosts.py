"""Frameworks that would undo a change to their model, or leave a new layer without values."""

from importlib import import_module
from typing import Any

import torch
from torch import nn

_FLAG = "_is_hf_initialized"


def ultralytics_edits(model: nn.Module) -> Any:
    """For a model of Ultralytics, the module that makes a change survive its training."""
    if any(type(part).__module__.startswith("ultralytics.") for part in model.modules()):
        import_module("rsdet_blocks.integrations.ultralytics").register()
        return import_module("rsdet_blocks.integrations.ultralytics.edits")
    return None


class StartedByTransformers:
    """Stands where `transformers` notes that it has given a module its starting values.

    Its `from_pretrained` builds a model without memory, loads what the checkpoint has, and starts
    only the kinds of layer that it knows. Each of ours then starts whatever was not loaded.
    """

    def __get__(self, layer: Any, kind: type | None = None) -> bool:
        return layer is not None and vars(layer).get(_FLAG, False)

    @torch.no_grad()
    def __set__(self, layer: Any, started: bool) -> None:
        vars(layer)[_FLAG] = started
        if started and vars(layer).pop("_built_on_meta", False):
            tensors = [*layer.parameters(), *layer.buffers()]
            loaded = [tensor for tensor in tensors if getattr(tensor, _FLAG, False)]
            if len(loaded) < len(tensors):
                values = [tensor.clone() for tensor in loaded]
                layer.reset_parameters()
                for tensor, value in zip(loaded, values, strict=True):
                    tensor.copy_(value)
