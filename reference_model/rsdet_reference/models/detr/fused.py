"""The faster parts that `fuse` swaps into a DETR.

Only linear layers read the selection's input layers, so each of them can take those over, as one
convolution for each level. And only the selected cells need boxes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.fast.folding import chain, is_linear
from rsdet_blocks.fast.rules import rule_for
from rsdet_blocks.fast.swapping import recast
from rsdet_blocks.join import Add, Concatenate
from rsdet_reference.models.detr.coder import BoxCoder
from rsdet_reference.models.detr.deformable import DeformableAttention
from rsdet_reference.models.detr.model import RTDETR
from rsdet_reference.models.detr.selection import QuerySelection, ReadsLevels, Selection
from rsdet_reference.models.own_blocks import own_parts


class _ByLevel(ReadsLevels):
    def project(self, layer: Any, maps: Sequence[Tensor]) -> list[Tensor]:
        return [conv(x) for conv, x in zip(layer, maps, strict=True)]


class FusedAttention(_ByLevel, DeformableAttention):
    pass


class FusedSelection(_ByLevel, QuerySelection):
    def forward(
        self, maps: Sequence[Tensor], coder: BoxCoder, count: int, dense: bool = False
    ) -> Selection:
        return super().forward(maps, coder, count, dense)


class ExactJoin(nn.Module):
    """The model pads its input, so its levels always fit each other.

    In an int8 graph with free sides, OpenVINO computes a padding between them wrongly.
    """

    def __init__(self, adds: bool) -> None:
        super().__init__()
        self.adds = adds

    def forward(self, resampled: Tensor, x: Tensor) -> Tensor:
        return x + resampled if self.adds else torch.cat([resampled, x], dim=1)


@rule_for(RTDETR)
def _fuse(model: Any) -> None:
    inputs = list(model.selection.inputs)

    def by_level(linear: Any) -> nn.ModuleList:
        convs = nn.ModuleList(chain(layer.conv, linear.weight, linear.bias) for layer in inputs)
        convs.bias = linear.bias  # what a blanked cell gets
        return convs

    if type(model.selection) is QuerySelection and all(map(is_linear, inputs)):
        for layer in model.decoder.layers:
            layer.deformable.value = by_level(layer.deformable.value)
        model.selection.embed[0] = by_level(model.selection.embed[0])
        model.selection.inputs = nn.ModuleList(nn.Identity() for _ in inputs)
        read_by_level(model)
    # A user's resampler may be a line off, and full experts export only with the padding.
    full_experts = model.config.dyconv and not model.config.factorized
    if model.takes_any_shape and not full_experts and not own_parts(vars(model.config)):
        for name, join in list(model.encoder.named_children()):
            if type(join) in (Add, Concatenate):
                model.encoder.add_module(name, ExactJoin(type(join) is Add))
    model.to(memory_format=torch.channels_last)


def read_by_level(model: Any) -> None:
    model.selection = recast(model.selection, FusedSelection)
    for layer in model.decoder.layers:
        layer.deformable = recast(layer.deformable, FusedAttention)
