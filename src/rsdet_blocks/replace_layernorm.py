"""Swapping a model's LayerNorms for DyT."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.dyt import DyT, DyT2d
from rsdet_blocks.dyt_fit import fit_dyts, record_outputs
from rsdet_blocks.hosts import ultralytics_edits
from rsdet_blocks.modes import Example


def replace_layernorm(
    model: nn.Module, example: Example | None = None, *, only: str | Sequence[str] | None = None
) -> list[str]:
    """Replace LayerNorms by DyT or DyT2d, in place, and return their names.

    Each keeps its device, dtype, γ and β. If the call fails, the model is unchanged.

    Args:
        model: Any module. Its other norms, such as BatchNorm, stay.
        example: Real input for `model`: a tensor, a tuple of arguments or a dict of keyword
            arguments. With it α and γ are fitted, so that each DyT starts close to the layer
            that it replaces. Without it a pretrained model starts from damaged features.
        only: The name of a submodule, or several, to which the change is limited.

    >>> replace_layernorm(nn.TransformerEncoderLayer(16, 4))
    ['norm1', 'norm2']
    """
    modules = dict(model.named_modules(remove_duplicate=False))
    parts = [""] if only is None else [only] if isinstance(only, str) else list(only)
    if unknown := [part for part in parts if part not in modules]:
        raise ValueError(f"only must name submodules of the model, which has no {unknown[0]!r}")
    if isinstance(model, nn.LayerNorm):
        raise ValueError("model must hold the LayerNorm; a module can't replace itself")

    edits = ultralytics_edits(model)
    anywhere = next((p for p in model.parameters() if p.is_floating_point()), torch.zeros(()))
    swaps: dict[nn.Module, DyT | DyT2d] = {}
    for name, module in modules.items():
        chosen = any(not part or f"{name}.".startswith(f"{part}.") for part in parts)
        if name and chosen and module not in swaps and (kind := _dyt_kind(name, module)):
            swaps[module] = _take_over(module, kind, anywhere)
    targets = {} if example is None else record_outputs(model, example, swaps)

    names = [name for name, module in modules.items() if module in swaps]  # a shared one has two

    def install(choose: Callable[[nn.Module], nn.Module]) -> None:
        for name in names:
            parent, _, attribute = name.rpartition(".")
            setattr(modules[parent], attribute, choose(modules[name]))

    install(swaps.__getitem__)
    if example is not None:
        try:
            fit_dyts(model, example, targets)
        except BaseException:
            install(lambda norm: norm)
            raise
    for dyt in swaps.values() if edits else ():
        edits.note(dyt, "replace_layernorm")
    return names


def _dyt_kind(name: str, module: nn.Module) -> type[DyT] | type[DyT2d] | None:
    is_torch = isinstance(module, nn.LayerNorm)
    if not is_torch and "layernorm" not in type(module).__name__.lower():
        return None
    shape = _normalized_shape(module)
    if len(shape) == 1:
        if type(module) is nn.LayerNorm or _normalises(module, shape[0], axis=-1):
            return DyT
        if _normalises(module, shape[0], axis=1):
            return DyT2d
    if is_torch:
        raise ValueError(
            f"{name} is not a plain LayerNorm over one axis of channels, so DyT can't stand in "
            "for it; leave it out with only="
        )
    return None  # something else by that name, such as T5's RMS norm


def _normalized_shape(module: nn.Module) -> tuple[int, ...]:
    if isinstance(module, nn.LayerNorm):
        return tuple(module.normalized_shape)
    weight = _affine(module, "weight")
    return () if weight is None else (weight.numel(),)


@torch.no_grad()
def _normalises(module: nn.Module, channels: int, axis: int) -> bool:
    """Try it on a small map: every library has its own classes and flags for the two layouts."""
    probe = copy.deepcopy(module).to_empty(device="cpu").float()
    noise = torch.Generator().manual_seed(0)
    for parameter in probe.parameters():
        parameter.uniform_(0.5, 1.5, generator=noise)
    x = 10 * torch.rand(2, 3, 3, channels, generator=noise)
    expected = F.layer_norm(x, [channels], *(_affine(probe, name) for name in ("weight", "bias")))
    try:
        y = probe(x.movedim(-1, axis).contiguous()).movedim(axis, -1)
    except (RuntimeError, TypeError, ValueError):  # the wrong layout, or other arguments
        return False
    return y.shape == x.shape and torch.allclose(y, expected, atol=1e-2)


def _affine(norm: nn.Module, name: str) -> Any:
    """γ or β as a vector, or None. Hand-written norms spell and shape them in several ways."""
    spellings = {"weight": ("weight", "gamma", "g"), "bias": ("bias", "beta", "b")}[name]
    found = (getattr(norm, spelling, None) for spelling in spellings)
    return next((value.flatten() for value in found if isinstance(value, Tensor)), None)


def _take_over(norm: nn.Module, kind: type[DyT] | type[DyT2d], anywhere: Tensor) -> DyT | DyT2d:
    weight, bias = _affine(norm, "weight"), _affine(norm, "bias")
    like = anywhere if weight is None else weight
    dyt = kind(_normalized_shape(norm)[0], device=like.device, dtype=like.dtype)
    dyt.train(norm.training).requires_grad_(weight is None or weight.requires_grad)
    with torch.no_grad():
        if weight is not None:
            dyt.weight.copy_(weight)
        if bias is not None:
            dyt.bias.copy_(bias)
    return dyt
