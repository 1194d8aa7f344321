"""Deciding which predictions answer for which objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from rsdet_reference.models.detr.coder import BoxCoder, Predictions, Target

CLASS_COST, OVERLAP_COST = 2, 2
FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2


class Match(NamedTuple):
    """Pairs in one image: prediction `queries[i]` answers for object `objects[i]`."""

    queries: Tensor
    objects: Tensor


@torch.no_grad()
def match_one_to_one(
    layers: Predictions, targets: Sequence[Target], coder: BoxCoder
) -> list[Match]:
    """For each layer and image, the cheapest assignment of one prediction to each object.

    The layers are one batch. All costs go to the host in one copy, since each makes it wait.
    """
    logits, boxes = (rearrange(own, "(l b) q n -> b (l q) n", b=len(targets)) for own in layers)
    costs = torch.cat(
        [_costs(*own, coder) for own in zip(logits, boxes, targets, strict=True)], dim=1
    ).cpu()
    pairs = [
        np.stack(linear_sum_assignment(image.numpy()))
        for layer in costs.split(layers.logits.shape[1])
        for image in layer.split([len(target.labels) for target in targets], dim=1)
    ]
    sides = torch.from_numpy(np.concatenate(pairs, axis=1)).to(boxes.device, non_blocking=True)
    return [Match(*part) for part in sides.split([pair.shape[1] for pair in pairs], dim=1)]


@torch.no_grad()
def match_several(
    predictions: Predictions, targets: Sequence[Target], coder: BoxCoder, count: int
) -> list[Match]:
    """Each object's `count` cheapest predictions; a contested one goes where it costs least."""
    owners = torch.full(predictions.logits.shape[:2], -1, device=predictions.logits.device)
    for own, logits, boxes, target in zip(owners, *predictions, targets, strict=True):
        if len(target.labels):
            costs = _costs(logits, boxes, target, coder)
            cheapest = costs.topk(min(count, len(costs)), dim=0, largest=False)
            bids = torch.full_like(costs, torch.inf).scatter(0, cheapest.indices, cheapest.values)
            lowest, objects = bids.min(dim=1)
            own.copy_(objects.where(lowest.isfinite(), -1))
    images, queries = (on_the_host := owners.cpu()).add(1).nonzero(as_tuple=True)
    sides = torch.stack([queries, on_the_host[images, queries]]).to(
        owners.device, non_blocking=True
    )
    return [Match(*own) for own in sides.split(images.bincount(minlength=len(owners)).tolist(), 1)]


def _costs(logits: Tensor, boxes: Tensor, target: Target, coder: BoxCoder) -> Tensor:
    """(predictions, objects) costs."""
    logits = logits.float()[:, target.labels]
    score = logits.sigmoid()
    as_object = FOCAL_ALPHA * (1 - score) ** FOCAL_GAMMA * F.softplus(-logits)
    as_background = (1 - FOCAL_ALPHA) * score**FOCAL_GAMMA * F.softplus(logits)
    fit = coder.fit(boxes[:, None], target.boxes)
    costs = CLASS_COST * (as_object - as_background) + fit.distance - OVERLAP_COST * fit.agreement
    # A broken prediction must reach the loss, where the training loop deals with it.
    return costs.nan_to_num(nan=1e6, posinf=1e6, neginf=1e6)
