"""Checks on arguments and inputs, so that a mistake is named where it is made."""

from numbers import Integral, Real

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


def check_feature_map(module: nn.Module, x: Tensor, channels: int) -> None:
    """Require a tensor of shape (batch, channels, height, width)."""
    if torch.jit.is_tracing():  # sizes are tensors there, and comparing one warns
        return
    if not isinstance(x, Tensor) or x.ndim != 4 or x.shape[1] != channels:
        _refuse(module, x, f"(batch, {channels}, height, width)")


def check_last_axis(module: nn.Module, x: Tensor, size: int) -> None:
    """Require a tensor of shape (..., size)."""
    if torch.jit.is_tracing():
        return
    if not isinstance(x, Tensor) or x.ndim == 0 or x.shape[-1] != size:
        _refuse(module, x, f"(..., {size})")


def _refuse(module: nn.Module, x: object, shape: str) -> None:
    expected = f"{type(module).__name__} expects an input tensor of shape {shape}"
    if isinstance(x, Tensor):
        raise ValueError(f"{expected}, got {tuple(x.shape)}")
    raise TypeError(f"{expected}, got a {type(x).__name__}")
