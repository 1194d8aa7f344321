"""Turning pruned, weight-normed and spectral-normed weights into plain parameters."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize, prune, remove_spectral_norm, remove_weight_norm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from rsdet_blocks.surgery import replace_modules


def baked_copy(model: nn.Module) -> Any:
    """A copy in eval mode, in which every such weight is fixed at its present value."""
    # These tools leave a computed weight on the module, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return replace_modules(copy.deepcopy(model, computed).eval(), _bake)


def _bake(module: Any) -> None:
    for hook in list(module._forward_pre_hooks.values()):
        if isinstance(hook, prune.BasePruningMethod):
            prune.remove(module, hook._tensor_name)
        elif isinstance(hook, WeightNorm):
            remove_weight_norm(module, hook.name)
        elif isinstance(hook, SpectralNorm):
            remove_spectral_norm(module, hook.name)
    if not parametrize.is_parametrized(module):
        return
    # `remove_parametrizations` edits the module's class, which the original shares.
    values = {name: getattr(module, name).detach() for name in module.parametrizations}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    for name, value in values.items():
        module.register_parameter(name, nn.Parameter(value, requires_grad=False))
