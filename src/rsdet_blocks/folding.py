"""Folding norms and linear layers into convolutions, for the `fuse_layers` of a module."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rsdet_blocks.cond_conv import ChannelMixer, CondConv2d
from rsdet_blocks.conv import Conv2d
from rsdet_blocks.surgery import has_hooks, is_exactly

Conv = TypeVar("Conv", bound=nn.Module)


def fold_norm(conv: Conv, norm: nn.Module) -> tuple[Conv, nn.Module]:
    """Return a convolution that does the work of both layers, and an identity.

    `norm` is a BatchNorm in eval mode, or a frozen one of any library. Any other pair of layers
    comes back as it was.
    """
    if is_exactly(conv, nn.Conv2d, Conv2d, CondConv2d, ChannelMixer) and _is_batch_norm(norm):
        return _folded(conv, norm), nn.Identity()
    return conv, norm


@torch.no_grad()
def _folded(conv: Conv, norm: Any) -> Conv:
    scale, shift = _scale_and_shift(norm)
    weight, bias = conv.weight, conv.bias
    assert isinstance(weight, Tensor)
    if isinstance(bias, Tensor):
        shift = shift + bias * scale
    scale = scale.repeat(len(weight) // len(scale)).view(-1, 1, 1, 1)  # once for each expert

    folded = copy.deepcopy(conv)  # the same conv may serve elsewhere, before another norm
    folded.weight = nn.Parameter((weight * scale).to(weight.dtype))
    folded.bias = nn.Parameter(shift.to(weight.dtype))
    return folded


def _scale_and_shift(norm: Any) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(norm.running_var.dtype, torch.float32)
    scale = (norm.running_var.to(dtype) + getattr(norm, "eps", 1e-5)).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight
    shift = -norm.running_mean * scale
    return scale, shift if norm.bias is None else shift + norm.bias


@torch.no_grad()
def _is_batch_norm(norm: Any) -> bool:
    if has_hooks(norm) or getattr(norm, "running_var", None) is None:
        return False
    if type(norm) in (nn.BatchNorm2d, nn.SyncBatchNorm):
        return True
    # Every library has its own frozen class. Those with children hold an activation, as timm's do.
    if "FrozenBatchNorm" not in type(norm).__name__ or any(norm.children()):
        return False
    scale, shift = (vector[:, None, None] for vector in _scale_and_shift(norm))
    x = torch.linspace(-100, 100, 4, device=scale.device).expand(1, len(scale), 1, 4).to(scale)
    probe = copy.deepcopy(norm).to(scale.dtype)
    return not x.is_meta and torch.allclose(probe(x.clone()), x * scale + shift, 1e-4, 1e-4)


def fold_own_norm(block: Any) -> None:
    """For a block that runs its `conv`, `norm` and `act` in turn."""
    block.conv, block.norm = fold_norm(block.conv, block.norm)
    if hasattr(block.act, "inplace"):
        block.act.inplace = True


def is_linear(block: Any) -> bool:
    """Whether a ConvNormAct has only a convolution, with a bias, before its activation."""
    return (
        not has_hooks(block)
        and is_exactly(block.conv, nn.Conv2d, Conv2d)
        and is_exactly(block.norm, nn.Identity)
        and block.conv.bias is not None
    )


@torch.no_grad()
def chain(first: nn.Conv2d, weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    """One convolution for `first` followed by a linear map of its channels."""
    assert first.bias is not None
    dtype = torch.promote_types(weight.dtype, torch.float32)
    matrix = weight.flatten(1).to(dtype)
    shift = matrix @ first.bias.to(dtype) + (0 if bias is None else bias)
    chained = copy.deepcopy(first)
    chained.out_channels = len(matrix)
    chained.weight = nn.Parameter(
        torch.tensordot(matrix, first.weight.to(dtype), 1).to(weight.dtype)
    )
    chained.bias = nn.Parameter(shift.to(weight.dtype))
    return chained
