"""A close look at each query's box, on a map at stride 4. This is our addition.

The edges of a small object need that map, but an encoder level at stride 4 would double the work.
Here it stays narrow, and is read only where the boxes are.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks import ConvNormAct
from rsdet_blocks.transformer import MLP
from rsdet_reference.models.detr.coder import BoxCoder

STRIDE = 4
_CHANNELS, _POINTS = 16, 5
_REACH = 1.2  # times the box, so that its true edges are in view


class DetailMap(nn.Module):
    """The backbone's map at stride 4, with what the encoder's finest level knows."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.fine = ConvNormAct(in_channels, _CHANNELS, activation=None)
        self.context = ConvNormAct(width, _CHANNELS, activation=None)

    def forward(self, fine: Tensor, context: Tensor) -> Tensor:
        return F.relu(self.fine(fine) + F.interpolate(self.context(context), fine.shape[2:]))


class CloseLook(MLP):
    """Reads a fixed grid of points. Unlike learned offsets, it is of use from the first step."""

    def __init__(self, width: int) -> None:
        super().__init__(_CHANNELS * _POINTS**2, 2 * width, width)

    def forward(self, boxes: Tensor, coder: BoxCoder, detail: Tensor) -> Tensor:  # type: ignore[override]
        index = torch.arange(_POINTS**2, device=boxes.device)
        grid = torch.stack([index // _POINTS, index % _POINTS], dim=-1) / (_POINTS - 1) - 0.5
        points = coder.around(boxes[:, :, None], _REACH * grid)
        samples = F.grid_sample(detail.to(points.dtype), 2 * points - 1, align_corners=False)
        return super().forward(samples.transpose(1, 2).flatten(2).to(detail.dtype))
