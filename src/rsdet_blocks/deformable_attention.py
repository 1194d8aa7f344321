"""Multi-scale deformable attention (Zhu et al., arXiv 2010.04159), in plain torch."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from rsdet_blocks.block import Device, Layer
from rsdet_blocks.checks import check_divides, check_feature_map, check_int, in_a_graph
from rsdet_blocks.query_boxes import around, check_boxes
from rsdet_blocks.transformer import project_levels, restart_xavier, xavier_linear


class DeformableAttention(Layer):
    """Let each query read a few points around its box, on every level.

        points = centre + size·offsets(query) / (2·points)      for each head and level
        out    = out(Σ softmax(weights(query))·sample(value(map), points))

    Boxes are (centre x, centre y, width, height) as shares of the image. A turned box has six
    numbers: its centre, and then each of its two sides as a vector. Sampling is in the boxes'
    dtype, so keep those in fp32. Beyond the border a map is zero.

    Shapes: queries of (B, Q, width), boxes of (B, Q, 4 or 6) and `levels` maps of (B, width, H, W),
    to (B, Q, width).

    >>> maps = [torch.randn(2, 32, side, side) for side in (16, 8, 4)]
    >>> DeformableAttention(32)(torch.randn(2, 10, 32), torch.rand(2, 10, 4), maps).shape
    torch.Size([2, 10, 32])
    """

    def __init__(
        self,
        width: int,
        heads: int = 8,
        levels: int = 3,
        points: int = 4,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.heads = check_divides("heads", heads, width=check_int("width", width))
        self.levels, self.points = check_int("levels", levels), check_int("points", points)
        self.offsets = nn.Linear(width, heads * levels * points * 2)
        self.weights = nn.Linear(width, heads * levels * points)
        self.value = xavier_linear(width, width)
        self.out = xavier_linear(width, width)
        self._start_on_rays()
        self.to(device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        restart_xavier(self.value)
        restart_xavier(self.out)
        self._start_on_rays()

    @torch.no_grad()
    def _start_on_rays(self) -> None:
        """Each head looks along its own ray, from the box's centre to its edge."""
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=-1), p=math.inf)
        steps = rays[:, None] * torch.arange(1, self.points + 1)[:, None]
        self.offsets.bias.copy_(repeat(steps, "h p xy -> (h l p xy)", l=self.levels))
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(parameter)

    def _check(self, queries: Tensor, boxes: Tensor, maps: Sequence[Tensor]) -> None:
        check_boxes(boxes)
        shape = *boxes.shape[:2], self.offsets.in_features
        if queries.shape != shape:
            raise ValueError(f"queries must have the shape {shape}, got {tuple(queries.shape)}")
        if isinstance(maps, Tensor) or len(maps) != self.levels:
            raise ValueError(f"maps must be a list of {self.levels}, one for each level")
        for x in maps:
            check_feature_map(self, x, shape[2])

    def forward(self, queries: Tensor, boxes: Tensor, maps: Sequence[Tensor]) -> Tensor:
        if not in_a_graph(queries):
            self._check(queries, boxes, maps)
        axes = {"h": self.heads, "l": self.levels}
        offsets = rearrange(self.offsets(queries), "b q (h l p xy) -> l h b q p xy", xy=2, **axes)
        points = around(boxes[:, :, None], offsets / (2 * self.points))
        grids = rearrange(2 * points - 1, "l h b q p xy -> l (b h) q p xy")

        weights = rearrange(self.weights(queries), "b q (h n) -> (b h) 1 q n", h=self.heads)
        weights = weights.softmax(dim=-1).chunk(self.levels, dim=-1)

        read = []
        for level, values in enumerate(project_levels(self.value, maps)):
            cells = rearrange(values, "b (h d) y x -> (b h) d y x", h=self.heads)
            samples = F.grid_sample(cells.to(grids.dtype), grids[level], align_corners=False)
            read.append((samples * weights[level]).sum(dim=-1))
        total = torch.stack(read).sum(dim=0).to(values.dtype)
        return self.out(rearrange(total, "(b h) d q -> b q (h d)", h=self.heads))
