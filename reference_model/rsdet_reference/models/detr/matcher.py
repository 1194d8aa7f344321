"""Deciding which predictions answer for which objects."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from rsdet_reference.models.detr.geometry import Predictions, Target, iou_and_giou

CLASS_COST, L1_COST, GIOU_COST = 2, 5, 2
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


class Match(NamedTuple):
    """Pairs in one image: prediction `queries[i]` answers for object `objects[i]`."""

    queries: Tensor
    objects: Tensor


@torch.no_grad()
def match_one_to_one(predictions: Predictions, targets: Sequence[Target]) -> list[Match]:
    """The cheapest assignment of one prediction to each object (Hungarian matching)."""
    matches = []
    for logits, boxes, target in zip(*predictions, targets, strict=True):
        pairs = linear_sum_assignment(_costs(logits, boxes, target).cpu().numpy())
        matches.append(Match(*(torch.as_tensor(side, device=boxes.device) for side in pairs)))
    return matches


@torch.no_grad()
def match_several(predictions: Predictions, targets: Sequence[Target], count: int) -> list[Match]:
    """Each object's `count` cheapest predictions; a contested one goes where it costs least."""
    matches = []
    for logits, boxes, target in zip(*predictions, targets, strict=True):
        if len(target.labels) == 0:
            matches.append(Match(target.labels, target.labels))
            continue
        costs = _costs(logits, boxes, target)
        cheapest = costs.topk(min(count, len(costs)), dim=0, largest=False)
        bids = torch.full_like(costs, torch.inf).scatter(0, cheapest.indices, cheapest.values)
        queries = cheapest.indices.unique()
        matches.append(Match(queries, bids[queries].argmin(dim=1)))
    return matches


def _costs(logits: Tensor, boxes: Tensor, target: Target) -> Tensor:
    """(predictions, objects) costs."""
    logits = logits.float()[:, target.labels]
    score = logits.sigmoid()
    as_object = FOCAL_ALPHA * (1 - score) ** FOCAL_GAMMA * F.softplus(-logits)
    as_background = (1 - FOCAL_ALPHA) * score**FOCAL_GAMMA * F.softplus(logits)
    distance = (boxes[:, None] - target.boxes).abs().sum(dim=-1)
    _, giou = iou_and_giou(boxes[:, None], target.boxes)
    costs = CLASS_COST * (as_object - as_background) + L1_COST * distance - GIOU_COST * giou
    # A broken prediction must reach the loss, where the training loop deals with it.
    return costs.nan_to_num(nan=1e6, posinf=1e6, neginf=1e6)
