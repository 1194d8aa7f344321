"""Checks on arguments and inputs, so that a mistake is named where it is made."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor, nn


def check_int(name: str, value: int, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}")
    return int(value)


def check_odd(name: str, value: int) -> int:
    if check_int(name, value) % 2 == 0:
        raise ValueError(f"{name} must be odd, so that padding can keep the size, got {value}")
    return int(value)


def check_between(name: str, value: float, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not low < value < high:
        raise ValueError(f"{name} must lie strictly between {low} and {high}, got {value}")
    return float(value)


def check_divides(name: str, value: int, **widths: int) -> int:
    check_int(name, value)
    for width_name, width in widths.items():
        if width % value:
            raise ValueError(f"{name} must divide {width_name} ({width}), got {value}")
    return int(value)


def check_builds(name: str, make: Any, widths: Sequence[int], others: str) -> nn.Module:
    """Return `make(*widths)`, which must be a module. `others` lists the option's other values."""
    problem = (
        f"{name} must be {others}, or a class or function that builds a module from "
        f"the channels, as in {name}({', '.join(map(str, widths))}); got {make!r}"
    )
    if isinstance(make, nn.Module) or not callable(make):  # a module is callable, on tensors
        raise (ValueError if isinstance(make, str) else TypeError)(problem)
    try:
        layer = make(*widths)
    except TypeError as error:
        raise TypeError(f"{problem}: {error}") from error
    if not isinstance(layer, nn.Module):
        raise TypeError(f"{problem}, which gave a {type(layer).__name__}")
    return layer


def check_keeps_width(option: str, in_channels: int, out_channels: int) -> None:
    if in_channels != out_channels:
        raise ValueError(
            f"{option} needs out_channels equal to in_channels ({in_channels}), got {out_channels}"
        )


def in_a_graph(x: object) -> bool:
    """Whether the call is being recorded, so that sizes are symbols and must not steer it."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return True
    return isinstance(x[0] if isinstance(x, (list, tuple)) and x else x, torch.fx.Proxy)


def check_feature_map(module: nn.Module, x: Tensor, channels: int) -> None:
    """Require a tensor of shape (batch, channels, height, width)."""
    if not isinstance(x, Tensor) or x.ndim != 4 or x.shape[1] != channels:
        _refuse(module, x, f"(batch, {channels}, height, width)")


def check_last_axis(module: nn.Module, x: Tensor, size: int) -> None:
    """Require a tensor of shape (..., size)."""
    if not isinstance(x, Tensor) or x.ndim == 0 or x.size(-1) != size:
        _refuse(module, x, f"(..., {size})")


def _refuse(module: nn.Module, x: object, shape: str) -> None:
    expected = f"{type(module).__name__} expects an input tensor of shape {shape}"
    if isinstance(x, Tensor):
        raise ValueError(f"{expected}, got {tuple(x.shape)}") from None
    raise TypeError(f"{expected}, got a {type(x).__name__}")
