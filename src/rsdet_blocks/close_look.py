"""A close look at each query's box, on a fine map. This is our own, and from no paper.

The edges of a small object need a map at stride 4, but an encoder level at that stride would double
the work. Here it stays narrow, and is read only where the boxes are.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.block import Device, Layer
from rsdet_blocks.checks import check_between, check_feature_map, check_int, in_a_graph
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.norm import Norm
from rsdet_blocks.query_boxes import around, check_boxes
from rsdet_blocks.transformer import MLP


class DetailMap(Layer):
    """A backbone's fine map, narrowed, with what a coarser map of the encoder knows.

        out = ReLU(BN(conv(fine)) + upsample(BN(conv(context))))        both 1×1

    Shapes: (B, in_channels, H, W) and (B, width, h, w) to (B, channels, H, W).

    >>> DetailMap(24, 64)(torch.randn(2, 24, 16, 16), torch.randn(2, 64, 8, 8)).shape
    torch.Size([2, 16, 16, 16])
    """

    def __init__(
        self,
        in_channels: int,
        width: int,
        channels: int = 16,
        *,
        norm: Norm = "batch",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_int("channels", channels)
        self.fine = ConvNormAct(in_channels, channels, norm=norm, activation=None)
        self.context = ConvNormAct(check_int("width", width), channels, norm=norm, activation=None)
        self.to(device=device, dtype=dtype)

    def forward(self, fine: Tensor, context: Tensor) -> Tensor:
        return F.relu(self.fine(fine) + F.interpolate(self.context(context), fine.shape[2:]))

    def check_input(self, fine: Tensor) -> None:
        check_feature_map(self, fine, self.fine.in_channels)


class CloseLook(Layer, MLP):
    """What a fixed grid of points over each box shows, as a vector to add to its query.

        out = MLP(sample(detail, points × points over `reach` times the box))

    Unlike learned offsets, the grid is of use from the first step. It reaches past the box, so that
    the object's true edges are in view. Boxes are as for `DeformableAttention`.

    Shapes: boxes of (B, Q, 4 or 6) and a map of (B, channels, H, W) to (B, Q, width).

    >>> CloseLook(64)(torch.rand(2, 10, 4), torch.randn(2, 16, 32, 32)).shape
    torch.Size([2, 10, 64])
    """

    def __init__(
        self,
        width: int,
        channels: int = 16,
        *,
        points: int = 5,
        reach: float = 1.2,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        samples = check_int("channels", channels) * check_int("points", points, minimum=2) ** 2
        super().__init__(samples, 2 * check_int("width", width), width)
        self.points, self.reach = points, check_between("reach", reach, 0, math.inf)
        self.to(device=device, dtype=dtype)

    def forward(self, boxes: Tensor, detail: Tensor) -> Tensor:  # type: ignore[override]
        side = self.points
        if not in_a_graph(detail):
            first: Any = self.layers[0]
            check_feature_map(self, detail, first.in_features // side**2)
        index = torch.arange(side**2, device=boxes.device)
        grid = torch.stack([index // side, index % side], dim=-1) / (side - 1) - 0.5
        points = around(boxes[:, :, None], self.reach * grid)
        samples = F.grid_sample(detail.to(points.dtype), 2 * points - 1, align_corners=False)
        return super().forward(samples.transpose(1, 2).flatten(2).to(detail.dtype))

    def check_input(self, boxes: Tensor) -> None:
        check_boxes(boxes)
