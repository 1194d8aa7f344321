"""Telling each query how much a better one overlaps it. This is our addition, not the paper's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_reference.models.detr.coder import BoxCoder

_STEPS = 10


class OverlapHint(nn.Embedding):
    """A learned vector for each tenth of a query's highest IoU with one that ranks before it.

    Self-attention takes many thousands of steps to learn which queries are doubles. With this
    hint it is learned in hundreds. No box is removed: the scores still come from the decoder.
    """

    def __init__(self, width: int) -> None:
        super().__init__(_STEPS, width)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.5)

    def forward(self, boxes: Tensor, coder: BoxCoder, ranked: int) -> Tensor:  # type: ignore[override]
        """The queries before the last `ranked` are for denoising, and count as free."""
        own, rank = boxes[:, -ranked:], torch.arange(ranked, device=boxes.device)
        iou, _ = coder.overlaps(own[:, :, None], own[:, None])
        highest = iou.where((rank[:, None] > rank) & (iou > 0), 0).amax(dim=2)  # also drops NaN
        steps = (highest * _STEPS).long().clamp(max=_STEPS - 1)
        return super().forward(F.pad(steps, (boxes.shape[1] - ranked, 0)))
