"""Folding an eval-mode BatchNorm into the convolution before it."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rsdet_blocks.fast.cond_conv import FastCondConv2d
from rsdet_blocks.fast.swapping import is_exactly

Conv = TypeVar("Conv", bound=nn.Module)


@torch.no_grad()
def fold_norm(conv: Conv, norm: nn.Module) -> tuple[Conv, nn.Module]:
    """Return a convolution that does the work of both layers, and an identity.

    Any other pair of layers, or a norm without fixed statistics, comes back as it was.
    A weight that stacks several experts along its first axis has each of them scaled;
    its bias must not depend on the routing.
    """
    if not (
        is_exactly(conv, nn.Conv2d, FastCondConv2d)
        and is_exactly(norm, nn.BatchNorm2d, nn.SyncBatchNorm)
    ):
        return conv, norm
    assert isinstance(norm, nn.BatchNorm2d | nn.SyncBatchNorm)
    if norm.running_mean is None or norm.running_var is None:
        return conv, norm

    dtype = torch.promote_types(norm.running_var.dtype, torch.float32)
    scale = (norm.running_var.to(dtype) + norm.eps).rsqrt()
    if norm.weight is not None:
        scale = scale * norm.weight
    shift = -norm.running_mean * scale
    if norm.bias is not None:
        shift = shift + norm.bias

    weight, bias = conv.weight, conv.bias
    assert isinstance(weight, Tensor)
    if isinstance(bias, Tensor):
        shift = shift + bias * scale
    scale = scale.repeat(len(weight) // len(scale)).view(-1, 1, 1, 1)

    folded = copy.deepcopy(conv)  # the same conv may serve elsewhere, before another norm
    folded.weight = nn.Parameter((weight * scale).to(weight.dtype))
    folded.bias = nn.Parameter(shift.to(weight.dtype))
    return folded, nn.Identity()


def is_linear(block: Any) -> bool:
    """Whether a ConvNormAct has only a convolution, with a bias, before its activation."""
    return (
        is_exactly(block.conv, nn.Conv2d)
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
