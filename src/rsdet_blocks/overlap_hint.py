"""Telling each query how much a better one overlaps it. This is our own, and from no paper."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.block import Device, Layer
from rsdet_blocks.checks import check_int, in_a_graph
from rsdet_blocks.query_boxes import check_boxes, pairwise_iou

_STEPS = 10


class OverlapHint(Layer):
    """A learned vector for each tenth of a query's highest IoU with one that ranks before it.

    Add it to the queries before each decoder layer. Self-attention takes many thousands of steps
    to learn which queries are doubles. With this hint it is learned in hundreds. No box is
    removed: the scores still come from the decoder.

    Shapes: boxes of (B, Q, 4), as centre, width and height, to (B, Q, width).

    >>> OverlapHint(64)(torch.rand(2, 10, 4)).shape
    torch.Size([2, 10, 64])
    """

    def __init__(
        self, width: int, *, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        shape = _STEPS, check_int("width", width)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.5)

    def forward(
        self, boxes: Tensor, ranked: int | None = None, overlaps: Tensor | None = None
    ) -> Tensor:
        """The last `ranked` queries, by default all, are in order of rank with the best first.

        Those before them, such as denoising queries, count as free. For boxes of another kind,
        give the (B, ranked, ranked) `overlaps`, from 0 to 1.
        """
        count = boxes.shape[1]
        ranked = count if ranked is None else ranked
        if not in_a_graph(boxes):
            check_boxes(boxes, (4,) if overlaps is None else (boxes.shape[-1],))
            if check_int("ranked", ranked) > count:
                raise ValueError(f"ranked must be at most the {count} queries, got {ranked}")
        iou = pairwise_iou(boxes[:, -ranked:]) if overlaps is None else overlaps
        rank = torch.arange(ranked, device=boxes.device)
        highest = iou.where((rank[:, None] > rank) & (iou > 0), 0).amax(dim=2)  # also drops NaN
        steps = (highest * _STEPS).long().clamp(max=_STEPS - 1)
        return F.embedding(F.pad(steps, (count - ranked, 0)), self.weight)
