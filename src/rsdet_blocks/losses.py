"""Losses for small objects, in the manner of `torchvision.ops`.

Each gives one loss for each box or score with `reduction="none"`, and else their "mean" or "sum".
Inputs of 16 bits are computed in fp32.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.checks import check_between

__all__ = ["matchability_loss", "nwd_loss", "varifocal_loss"]

Reduction = Literal["none", "mean", "sum"]


def nwd_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: Reduction = "none", object_size: float = 12.8
) -> Tensor:
    """One less the normalised Wasserstein distance (Wang et al., arXiv 2110.13389).

        loss = 1 − exp(−√(Δcx² + Δcy² + (Δw² + Δh²) / 4) / object_size)

    Unlike IoU, it changes smoothly when a tiny box moves by a pixel, and when two boxes are apart.

    Args:
        boxes1: (..., 4) boxes as (x1, y1, x2, y2), in pixels.
        boxes2: Their partners. The leading axes broadcast.
        reduction: "none", "mean" or "sum".
        object_size: About the dataset's mean object size in pixels. The default is AI-TOD's.

    >>> nwd_loss(torch.tensor([0.0, 0, 8, 8]), torch.tensor([12.8, 0, 20.8, 8]))
    tensor(0.6321)
    """
    check_between("object_size", object_size, 0, math.inf)
    if boxes1.shape[-1:] != (4,) or boxes2.shape[-1:] != (4,):
        shapes = f"{tuple(boxes1.shape)} and {tuple(boxes2.shape)}"
        raise ValueError(f"boxes must have (x1, y1, x2, y2) on their last axis, got {shapes}")
    # The sum under the root is half that of the four edges' squared shifts.
    distance = torch.linalg.vector_norm(_widened(boxes1) - _widened(boxes2), dim=-1) / math.sqrt(2)
    return _reduced(-torch.expm1(-distance / object_size), reduction)


def varifocal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.75,
    gamma: float = 2,
    reduction: Reduction = "none",
    matched: Tensor | None = None,
) -> Tensor:
    """Teach each match to score its IoU, and all else zero (Zhang et al., arXiv 2008.13367).

    It is the cross-entropy of p = σ(inputs) with the target q, weighted by q for a match, and by
    alpha·p^gamma for the rest. As in RT-DETR, no gradient passes through the weights.

    Args:
        inputs: Logits of any shape.
        targets: Of the same shape: a match's IoU at its class, and 0 elsewhere.
        alpha: The weight of all that is no match.
        gamma: How much less an easy one of those counts.
        reduction: "none", "mean" or "sum".
        matched: Where the matches are, if one may have an IoU of 0. By default, `targets > 0`.
            Any other target counts as 0, as does the NaN IoU of two boxes without area.

    >>> varifocal_loss(torch.zeros(2), torch.tensor([0.5, 0]))
    tensor([0.3466, 0.1300])
    """
    inputs, targets, matched = _scores(inputs, targets, matched)
    weights = targets.where(matched, alpha * inputs.detach().sigmoid() ** gamma)
    return _cross_entropy(inputs, targets, weights, reduction)


def matchability_loss(
    inputs: Tensor,
    targets: Tensor,
    gamma: float = 1.5,
    reduction: Reduction = "none",
    matched: Tensor | None = None,
) -> Tensor:
    """DEIM's matchability-aware loss (Huang et al., arXiv 2412.04234).

    It is the cross-entropy of p = σ(inputs) with q^gamma, weighted by 1 for a match, and by
    p^gamma for the rest. So a poor match, as a tiny box often is, counts in full. The arguments
    are those of `varifocal_loss`.

    >>> matchability_loss(torch.zeros(2), torch.tensor([0.5, 0]))
    tensor([0.6931, 0.2451])
    """
    inputs, targets, matched = _scores(inputs, targets, matched)
    weights = (inputs.detach().sigmoid() ** gamma).masked_fill(matched, 1)
    return _cross_entropy(inputs, targets**gamma, weights, reduction)


def _scores(inputs: Tensor, targets: Tensor, matched: Tensor | None) -> tuple[Tensor, ...]:
    matched = targets > 0 if matched is None else matched.bool()
    if not inputs.shape == targets.shape == matched.shape:
        shapes = ", ".join(str(tuple(each.shape)) for each in (inputs, targets, matched))
        raise ValueError(f"inputs, targets and matched must have one shape, got {shapes}")
    inputs = _widened(inputs)
    return inputs, targets.detach().to(inputs.dtype).where(matched, 0), matched


def _cross_entropy(inputs: Tensor, targets: Tensor, weights: Tensor, reduction: str) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(inputs, targets, weights, reduction="none")
    return _reduced(losses, reduction)


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got {reduction!r}")
    if reduction == "none":
        return losses
    return losses.sum() / (max(1, losses.numel()) if reduction == "mean" else 1)  # 0 for no boxes
