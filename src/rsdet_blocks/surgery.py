"""Replacing the modules of a model by others."""

from collections.abc import Callable
from typing import Any

from torch import nn


def replace_modules(model: nn.Module, rule: Callable[[Any], nn.Module | None]) -> Any:
    """Offer each module to `rule`, children first, and put what it returns in that one's place.

    None keeps the module. One that is used in several places is offered once.
    """
    done: dict[nn.Module, nn.Module] = {}

    def visit(module: nn.Module) -> nn.Module:
        if module not in done:
            for name, child in list(module._modules.items()):
                if child is not None and (new := visit(child)) is not child:
                    module._modules[name] = new
            replacement = rule(module)
            done[module] = module if replacement is None else replacement
        return done[module]

    return visit(model)


def is_exactly(module: nn.Module, *kinds: type) -> bool:
    """Whether it is known what the module computes. A subclass or a hook may do more."""
    return type(module) in kinds and not has_hooks(module)


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)
