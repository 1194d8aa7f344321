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


class Memory(NamedTuple):
    """The cells of all levels as one sequence."""

    tokens: Tensor  # (B, cells, width)
    shapes: list[tuple[int, int]]  # each level's height and width


class Selection(NamedTuple):
    memory: Memory
    every_cell: Predictions | None  # only for the dense loss
    best_cells: Predictions
    queries: Tensor  # the best cells' features, detached


class QuerySelection(nn.Module):
    def __init__(self, width: int, num_classes: int, levels: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(ConvNormAct(width, activation=None) for _ in range(levels))
        self.embed = nn.Sequential(xavier_linear(width, width), nn.LayerNorm(width))
        self.class_head = class_head(width, num_classes)
        self.box_head = box_head(width)

    def forward(self, maps: Sequence[Tensor], count: int, dense: bool = False) -> Selection:
        maps = [project(m) for project, m in zip(self.inputs, maps, strict=True)]
        tokens = torch.cat([rearrange(m, "b c h w -> b (h w) c") for m in maps], dim=1)
        memory = Memory(tokens, [(m.shape[2], m.shape[3]) for m in maps])

        anchors = cell_anchors(memory)
        # RT-DETR blanks the cells within 1% of the border, and its weights expect that.
        inside = ((anchors > 0.01) & (anchors < 0.99)).all(dim=-1, keepdim=True)
        features = self.embed(tokens * inside)
        logits = self.class_head(features)

        def boxes_of(features: Tensor, anchors: Tensor, inside: Tensor) -> Tensor:
            return (anchors.logit() + self.box_head(features)).sigmoid().where(inside, 1)

        best = logits.amax(dim=-1).topk(min(count, len(anchors))).indices
        queries = _rows(features, best)
        best_cells = Predictions(
            _rows(logits, best), boxes_of(queries, anchors[best], inside[best])
        )
        every_cell = Predictions(logits, boxes_of(features, anchors, inside)) if dense else None
        return Selection(memory, every_cell, best_cells, queries.detach())


def _rows(x: Tensor, which: Tensor) -> Tensor:
    return x.gather(1, which[..., None].expand(-1, -1, x.shape[2]))


def cell_anchors(memory: Memory) -> Tensor:
    """A square box on each cell's centre, with a side of 0.05 that doubles at each level.

    These are in fp32, and so are all the boxes made from them: bf16 has only 256 steps.
    """
    anchors = []
    for level, (height, width) in enumerate(memory.shapes):
        cells = torch.arange(height * width, device=memory.tokens.device)
        x, y = (cells % width + 0.5) / width, (cells // width + 0.5) / height
        side = torch.full_like(x, 0.05 * 2**level)
        anchors.append(torch.stack([x, y, side, side], dim=-1))
    return torch.cat(anchors)
