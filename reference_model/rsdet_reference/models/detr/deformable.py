"""Multi-scale deformable attention: each query reads a few points around its box."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from rsdet_blocks.transformer import xavier_linear
from rsdet_reference.models.detr.coder import BoxCoder
from rsdet_reference.models.detr.selection import project_levels


class DeformableAttention(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads, self.levels, self.points = heads, levels, points
        self.offsets = nn.Linear(width, heads * levels * points * 2)
        self.weights = nn.Linear(width, heads * levels * points)
        self.value = xavier_linear(width, width)
        self.out = xavier_linear(width, width)

        # At the start each head looks along its own ray, from the box's centre to its edge.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], dim=-1), p=math.inf)
        steps = rays[:, None] * torch.arange(1, points + 1)[:, None]
        self.offsets.bias = nn.Parameter(repeat(steps, "h p xy -> (h l p xy)", l=levels).clone())
        for parameter in (self.offsets.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(parameter)

    def forward(
        self, queries: Tensor, boxes: Tensor, coder: BoxCoder, memory: list[Tensor]
    ) -> Tensor:
        axes = {"h": self.heads, "l": self.levels}
        offsets = rearrange(self.offsets(queries), "b q (h l p xy) -> l h b q p xy", xy=2, **axes)
        points = coder.around(boxes[:, :, None], offsets / (2 * self.points))
        grids = rearrange(2 * points - 1, "l h b q p xy -> l (b h) q p xy")

        weights = rearrange(self.weights(queries), "b q (h n) -> (b h) 1 q n", h=self.heads)
        weights = weights.softmax(dim=-1).chunk(self.levels, dim=-1)

        read = []
        for level, values in enumerate(project_levels(self.value, memory)):
            cells = rearrange(values, "b (h d) y x -> (b h) d y x", h=self.heads)
            samples = F.grid_sample(cells.to(grids.dtype), grids[level], align_corners=False)
            read.append((samples * weights[level]).sum(dim=-1))
        total = torch.stack(read).sum(dim=0).to(values.dtype)
        return self.out(rearrange(total, "(b h) d q -> b q (h d)", h=self.heads))
