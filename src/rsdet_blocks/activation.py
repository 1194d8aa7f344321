"""The `activation` option that the blocks share."""

import copy
from collections.abc import Callable

from torch import nn

Activation = str | nn.Module | Callable[[], nn.Module] | None

_BY_NAME: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "hardswish": nn.Hardswish,
    "leaky_relu": nn.LeakyReLU,
    "mish": nn.Mish,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
}


def make_activation(activation: Activation) -> nn.Module:
    """Build a new layer from a name, a module to copy, a class or factory, or None."""
    if activation is None:
        return nn.Identity()
    if isinstance(activation, nn.Module):
        return copy.deepcopy(activation)  # each place learns its own parameters, as with PReLU

    problem = (
        f"activation must be one of {', '.join(_BY_NAME)}; a module such as nn.ReLU(), "
        f"or its class; or None; got {activation!r}"
    )
    if isinstance(activation, str):
        if activation.lower() not in _BY_NAME:
            raise ValueError(problem)
        return _BY_NAME[activation.lower()]()
    try:
        layer = activation()
    except TypeError as error:
        raise TypeError(problem) from error
    if not isinstance(layer, nn.Module):
        raise TypeError(problem)
    return layer
