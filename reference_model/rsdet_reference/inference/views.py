"""Averaging over flipped and turned views of an image, which look alike from above."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rsdet_reference.boxes import Detections

_SAME_IOU = 0.55


def averaged(
    images: Tensor, count: int, detect: Callable[[Tensor], list[Detections]]
) -> list[Detections]:
    """Each image's detections over the first `count` of its eight views."""
    height, width = images.shape[2:]
    views = []
    for view in range(count):
        mirror, flip, transpose = view & 1, view >> 1 & 1, view >> 2
        seen = images.flip([3] * mirror + [2] * flip)
        across, down = [1 - 2 * mirror, 0], [0, 1 - 2 * flip]
        if transpose:
            seen, across, down = seen.transpose(2, 3), across[::-1], down[::-1]
        back = [[*across, width * mirror], [*down, height * flip]]
        views.append([found.mapped(back) for found in detect(seen)])
    return [_fused(own) for own in zip(*views, strict=True)]


def _fused(views: Sequence[Detections]) -> Detections:
    """Weighted boxes fusion (Solovyev et al., 2021). A view that misses an object scores it 0."""
    found = Detections.join(views)
    if not len(found.scores):
        return found
    leaders = found.without_doubles(_SAME_IOU)
    scores, sums = torch.zeros(len(leaders.scores)), torch.zeros_like(leaders.outlines())
    for own in (view for view in views if len(view.scores)):
        # Each box belongs to the best leader that it overlaps, and each view's best one counts.
        near = (own.overlaps(leaders) > _SAME_IOU) & (own.labels[:, None] == leaders.labels)
        votes = (near & (near.cumsum(dim=1) == 1)) * own.scores[:, None]
        weights, rows = votes.max(dim=0)
        scores += weights
        sums += weights[:, None, None] * _aligned(own.outlines()[rows], leaders.outlines())
    means = (sums / scores[:, None, None]).where(scores[:, None, None] > 0, leaders.outlines())
    fused = Detections.of(means, scores / len(views), leaders.labels)
    fused = fused.upright() if found.corners is None else fused.straightened()
    return fused.select(fused.scores.argsort(descending=True, stable=True))


def _aligned(corners: Tensor, guides: Tensor) -> Tensor:
    """In that of their eight orders in which they lie nearest to the guides'."""
    turns = (torch.arange(4) + torch.arange(4)[:, None]) % 4
    orders = corners[:, torch.cat([turns, turns.flip(1)])]
    nearest = (orders - guides[:, None]).square().sum(dim=(2, 3)).argmin(dim=1)
    return orders[torch.arange(len(orders)), nearest]
