"""What `fuse` does to a DETR, beyond each block's own shortcuts."""

from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import DeformableAttention
from rsdet_blocks.folding import chain, is_linear
from rsdet_reference.models.detr.selection import QuerySelection

FusedAttention, FusedSelection = DeformableAttention, QuerySelection  # as older pickles name them


class ExactJoin(nn.Module):
    """Only in older pickles, for what `HybridEncoder.assume_exact_halves` does."""

    adds: bool

    def forward(self, resampled: Tensor, x: Tensor) -> Tensor:
        return x + resampled if self.adds else torch.cat([resampled, x], dim=1)


def merge_input_layers(selection: Any, attentions: list[Any]) -> None:
    """Only linear layers read the selection's input layers, so each of them can take those over,
    as one convolution for each level."""
    inputs = list(selection.inputs)

    def by_level(linear: Any) -> nn.ModuleList:
        convs = nn.ModuleList(chain(layer.conv, linear.weight, linear.bias) for layer in inputs)
        convs.bias = linear.bias  # what a blanked cell gets
        return convs

    if not selection.is_fused and all(map(is_linear, inputs)):
        for attention in attentions:
            attention.value = by_level(attention.value)
        selection.embed[0] = by_level(selection.embed[0])
        selection.inputs = nn.ModuleList(nn.Identity() for _ in inputs)
