"""Query selection: every cell proposes a box, and the best become the decoder's queries."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks import ConvNormAct
from rsdet_blocks.transformer import xavier_linear
from rsdet_reference.models.detr.geometry import Predictions
from rsdet_reference.models.detr.heads import box_head, class_head


class ReadsLevels(nn.Module):
    def project(self, layer: nn.Module, maps: Sequence[Tensor]) -> list[Tensor]:
        """Apply a Linear to every cell of every level."""
        return [layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) for x in maps]


class Selection(NamedTuple):
    memory: list[Tensor]  # each level's map, for the decoder to read
    every_cell: Predictions | None  # on request
    best_cells: Predictions
    queries: Tensor  # the best cells' features, detached


class QuerySelection(ReadsLevels):
    def __init__(self, width: int, num_classes: int, levels: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(ConvNormAct(width, activation=None) for _ in range(levels))
        self.embed = nn.Sequential(xavier_linear(width, width), nn.LayerNorm(width))
        self.class_head = class_head(width, num_classes)
        self.box_head = box_head(width)

    def forward(self, maps: Sequence[Tensor], count: int, dense: bool = True) -> Selection:
        """With `dense` every cell gets a box, as in RT-DETR and in the papers' GFLOPs."""
        maps = [project(m) for project, m in zip(self.inputs, maps, strict=True)]
        anchors, (linear, norm) = cell_anchors(maps), self.embed
        cells = [rearrange(m, "b c h w -> b (h w) c") for m in self.project(linear, maps)]
        # RT-DETR blanks the cells within 1% of the border, and its weights expect that.
        inside = ((anchors > 0.01) & (anchors < 0.99)).all(dim=-1, keepdim=True)
        tokens = torch.cat(cells, dim=1)
        features = norm(tokens.where(inside, linear.bias.to(tokens.dtype)))  # type: ignore[arg-type]
        logits = self.class_head(features)

        def boxes_of(features: Tensor, anchors: Tensor, inside: Tensor) -> Tensor:
            return (anchors.logit() + self.box_head(features)).sigmoid().where(inside, 1)

        best = logits.amax(dim=-1).topk(min(count, len(anchors))).indices
        queries, every_cell = _rows(features, best), None
        if dense:
            every_cell = Predictions(logits, boxes_of(features, anchors, inside))
            boxes = _rows(every_cell.boxes, best)
        else:
            boxes = boxes_of(queries, anchors[best], inside[best])
        best_cells = Predictions(_rows(logits, best), boxes)
        return Selection(maps, every_cell, best_cells, queries.detach())


def _rows(x: Tensor, which: Tensor) -> Tensor:
    return x.gather(1, which[..., None].expand(-1, -1, x.shape[2]))


def cell_anchors(maps: Sequence[Tensor]) -> Tensor:
    """A square box on each cell's centre, with a side of 0.05 that doubles at each level.

    These are in fp32, and so are all the boxes made from them: bf16 has only 256 steps.
    """
    anchors = []
    for level, (height, width) in enumerate(m.shape[2:] for m in maps):
        cells = torch.arange(height * width, device=maps[0].device)
        x, y = (cells % width + 0.5) / width, (cells // width + 0.5) / height
        side = torch.full_like(x, 0.05 * 2**level)
        anchors.append(torch.stack([x, y, side, side], dim=-1))
    return torch.cat(anchors)
