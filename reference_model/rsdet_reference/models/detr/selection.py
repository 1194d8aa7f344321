"""Query selection: every cell proposes a box, and the best become the decoder's queries."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks import ConvNormAct
from rsdet_blocks.transformer import project_levels, xavier_linear
from rsdet_reference.models.detr.coder import BoxCoder, Predictions
from rsdet_reference.models.detr.heads import box_head, class_head


class Selection(NamedTuple):
    memory: list[Tensor]  # each level's map, for the decoder to read
    every_cell: Predictions | None  # on request
    best_cells: Predictions
    queries: Tensor  # the best cells' features, detached


class QuerySelection(nn.Module):
    def __init__(self, width: int, num_classes: int, levels: int, box_size: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(ConvNormAct(width, activation=None) for _ in range(levels))
        self.embed = nn.Sequential(xavier_linear(width, width), nn.LayerNorm(width))
        self.class_head = class_head(width, num_classes)
        self.box_head = box_head(width, box_size)

    @property
    def is_fused(self) -> bool:
        return isinstance(self.embed[0], nn.ModuleList)

    def forward(
        self, maps: Sequence[Tensor], coder: BoxCoder, count: int, dense: bool = True
    ) -> Selection:
        """With `dense` every cell gets a box, and otherwise only the best do."""
        maps = [project(m) for project, m in zip(self.inputs, maps, strict=True)]
        anchors, (linear, norm) = _anchors(maps, coder), self.embed
        cells = [rearrange(m, "b c h w -> b (h w) c") for m in project_levels(linear, maps)]
        tokens, usable = torch.cat(cells, dim=1), coder.usable(anchors)
        if usable is not None:
            tokens = tokens.where(usable, linear.bias.to(tokens.dtype))  # type: ignore[arg-type]
        features = norm(tokens)
        logits = self.class_head(features)

        def boxes_of(features: Tensor, which: Tensor | slice) -> Tensor:
            boxes = coder.moved(anchors[which], self.box_head(features))
            return boxes if usable is None else boxes.where(usable[which], 1)

        # The lesser of the two, in a form that stays true in a graph with free sides.
        count = (count + logits.shape[1] - abs(count - logits.shape[1])) // 2
        best = logits.amax(dim=-1).topk(count).indices
        queries, every_cell = _rows(features, best), None
        if dense:
            every_cell = Predictions(logits, boxes_of(features, slice(None)))
            boxes = _rows(every_cell.boxes, best)
        else:
            boxes = boxes_of(queries, best)
        best_cells = Predictions(_rows(logits, best), boxes)
        return Selection(maps, every_cell, best_cells, queries.detach())


def _rows(x: Tensor, which: Tensor) -> Tensor:
    return x.gather(1, which[..., None].expand(-1, -1, x.shape[2]))


def _anchors(maps: Sequence[Tensor], coder: BoxCoder) -> Tensor:
    anchors = []
    for level, (height, width) in enumerate(m.shape[2:] for m in maps):
        cells = torch.arange(height * width, device=maps[0].device)
        centres = torch.stack([(cells % width + 0.5) / width, (cells // width + 0.5) / height], 1)
        anchors.append(coder.anchors(centres, level, maps[level].shape[2:]))
    return torch.cat(anchors)
