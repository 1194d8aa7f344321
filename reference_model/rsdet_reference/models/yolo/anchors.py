"""Anchor sizes, and fitting them to a dataset."""

import warnings
from collections.abc import Sequence

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor

FACTOR = 4  # the head can make a box at most this much larger than its anchor
LEAST_COVERAGE = 0.98

_BY_STRIDE = {
    4: [(5, 6.5), (8, 15), (16.5, 11.5)],
    8: [(10, 13), (16, 30), (33, 23)],
    16: [(30, 61), (62, 45), (59, 119)],
    32: [(116, 90), (156, 198), (373, 326)],
}


def default_anchors(strides: Sequence[int]) -> Tensor:
    """(levels, 3, 2) widths and heights in pixels."""
    return torch.tensor([_BY_STRIDE[stride] for stride in strides], dtype=torch.float32)


def within_factor(sizes: Tensor, anchors: Tensor) -> Tensor:
    """(boxes, anchors): whether both sides of the box are within FACTOR of the anchor's."""
    ratio = sizes[:, None] / anchors
    return ratio.maximum(1 / ratio).amax(dim=-1) < FACTOR


def coverage(sizes: Tensor, anchors: Tensor) -> float:
    """The share of the boxes that some anchor can answer for."""
    return within_factor(sizes, anchors.flatten(0, 1)).any(dim=1).float().mean().item()


def fit_anchors(sizes: Tensor, levels: int) -> Tensor:
    """Cluster the boxes' sizes by k-means, in logarithms because it is ratios that matter."""
    points, count = sizes.log(), 3 * levels
    by_area = points[points.sum(dim=1).argsort()]
    start = by_area[((torch.arange(count) + 0.5) / count * len(points)).long()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its start
        centres = torch.from_numpy(kmeans2(points.numpy(), start.numpy(), 30, minit="matrix")[0])
    return centres[centres.sum(dim=1).argsort()].exp().view(levels, 3, 2)
