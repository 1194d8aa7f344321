"""The detector: backbone, encoder, query selection and decoder."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import DetailMap, HybridEncoder
from rsdet_reference.boxes import Detections, Objects
from rsdet_reference.config import Recipe
from rsdet_reference.config.models import STAGES
from rsdet_reference.errors import InputError
from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.detr.additions import after_stage, on_every_level
from rsdet_reference.models.detr.coder import (
    BoxCoder,
    NormalizedBoxCoder,
    Predictions,
    RelativeCoder,
    Target,
)
from rsdet_reference.models.detr.config import DetrConfig
from rsdet_reference.models.detr.decoder import Decoder
from rsdet_reference.models.detr.denoising import make_noisy_queries
from rsdet_reference.models.detr.fused import merge_input_layers
from rsdet_reference.models.detr.loss import DENSE_CELLS_PER_OBJECT, detr_losses
from rsdet_reference.models.detr.oriented_coder import OrientedCoder
from rsdet_reference.models.detr.resnet import ResNetVd
from rsdet_reference.models.detr.selection import QuerySelection
from rsdet_reference.models.own_blocks import own_parts
from rsdet_reference.models.timm_backbone import TimmBackbone

_FUSIONS = ["encoder.top_down", "encoder.bottom_up"]
_NORMS = ["encoder.aifi.attention_norm", "encoder.aifi.feedforward_norm"]
_LAYERS_BY_OPTION = {
    "eucb": ["encoder.upsamples"],
    "dyconv": ["encoder.downsamples.0.mix", "encoder.downsamples.1.mix", "encoder.downsamples"],
    "factorized": ["encoder.downsamples"],
    "c3k2": _FUSIONS,
    "c3k2_blocks": _FUSIONS,
    "fcm": ["encoder.fcms"],
    "dyt": [*(f"{norm}.alpha" for norm in _NORMS), *_NORMS],
    "refine": ["encoder.laterals"],
    "aifi": ["encoder.aifi"],
}
_ENCODER_OPTIONS = (*_LAYERS_BY_OPTION, "heads", "feedforward")
_LAYERS_BY_OPTION |= {
    "head": ["before_head"],
    "overlap_hint": ["decoder.hint"],
    "close_look": ["detail", "decoder.looks"],
    "oriented": ["selection.box_head", "decoder.box_heads"],
}
MOST_QUERIES = 300  # unless the user asks for more; attention and matching grow with their square
_LEAST_ON_A_CROP = 40
_DETAIL_STRIDE = 4


class RTDETR(DetectionModel):
    config: DetrConfig
    layers_by_option: dict[str, list[str]]
    most_queries = MOST_QUERIES
    recipe: Recipe | None = None

    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.config, levels = config, len(config.strides)
        self.backbone = backbone = _backbone(config)
        self.encoder = HybridEncoder(
            backbone.channels[-levels:],
            config.width,
            **{name: getattr(config, name) for name in _ENCODER_OPTIONS},
        )
        self.selection = QuerySelection(config.width, config.num_classes, levels, self._coder.size)
        self.decoder = Decoder(config, self._coder.size)
        self.noisy_labels = nn.Embedding(config.num_classes + 1, config.width, config.num_classes)
        if config.close_look:
            self.detail = DetailMap(backbone.channels[0], config.width)

        # Last, so that all else starts from the same random weights with or without them.
        named: Any = config  # by now it holds what the names stand for
        self.layers_by_option, self.box_loss = dict(_LAYERS_BY_OPTION), named.box_loss
        for option, stride in STAGES.items():
            if make := getattr(named, option):
                layer = after_stage(backbone, stride, make, config.in_channels)
                self.layers_by_option[option] = [f"backbone.{layer}.inserted"]
        self.before_head = named.head and on_every_level(named.head, levels, config.width)

    @property
    def _coder(self) -> type[NormalizedBoxCoder | OrientedCoder]:
        if self.config.oriented:
            return OrientedCoder
        return RelativeCoder if self.config.relative_boxes else NormalizedBoxCoder

    @property
    def takes_any_shape(self) -> bool:  # type: ignore[override]
        return self.config.relative_boxes

    @property
    def most_objects(self) -> int:  # type: ignore[override]
        return self.config.queries

    def forward(
        self, images: Tensor, objects: Sequence[Objects] | None = None
    ) -> Predictions | dict[str, Tensor]:
        """Logits and boxes; or, given the true objects, the losses.

        Upright boxes are centres and sizes as shares of the image, and rotated ones are in the
        seven numbers of `OrientedCoder`. `propose` gives either in pixels.
        """
        padded = self.pad(images)
        coder, found = self._coder(_sides(padded)), self.backbone(padded)
        maps = self.encoder(found[-len(self.config.strides) :])
        if self.config.head:
            maps = [block(own) for block, own in zip(self.before_head, maps, strict=True)]
        detail = self.detail(found[0], maps[0]) if self.config.close_look else None
        if objects is not None:
            targets = [Target(coder.encode(own), own.labels) for own in objects]
            return self._losses(maps, detail, coder, targets)

        dense = not self.selection.is_fused  # as RT-DETR, whose GFLOPs count a box for every cell
        memory, _, (_, boxes), queries = self.selection(maps, coder, self.config.queries, dense)
        logits, boxes = self.decoder(queries, boxes, coder, memory, detail, queries.shape[1])[-1]
        if not self.config.oriented:
            boxes = boxes * (_sides(padded) / _sides(images)).repeat(2)
        return Predictions(logits, boxes)

    def _losses(
        self, maps: list[Tensor], detail: Tensor | None, coder: BoxCoder, targets: list[Target]
    ) -> dict[str, Tensor]:
        config, recipe, count = self.config, self.recipe, self.config.queries
        if recipe and recipe.crop:
            # Each object has several likely cells. With fewer queries, the tiny ones get none.
            needed = DENSE_CELLS_PER_OBJECT * max(len(own.labels) for own in targets)
            count = min(count, max(_LEAST_ON_A_CROP, needed))
        dense = bool(recipe and recipe.dense_loss)
        memory, every_cell, best_cells, queries = self.selection(maps, coder, count, dense)
        noisy = make_noisy_queries(targets, coder, config.num_classes, config.denoising_pairs)
        layers = self.decoder(
            torch.cat([self.noisy_labels(noisy.labels), queries], dim=1),
            torch.cat([noisy.boxes, best_cells.boxes], dim=1),
            coder,
            memory,
            detail,
            queries.shape[1],
            noisy.visibility(queries.shape[1]),
        )
        class_loss = recipe.class_loss if recipe else "varifocal"
        terms = class_loss, self.box_loss if config.box_loss else None
        return detr_losses(layers, best_cells, every_cell, noisy, targets, coder, *terms)

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, boxes = self(images)
        return self._coder(_sides(images)).decode(boxes), logits.float().sigmoid()

    def choose(self, boxes: Tensor, scores: Tensor, threshold: float | None) -> Detections:
        # The best pairs of query and class; one-to-one training leaves no need for NMS.
        best, pairs = scores.flatten().topk(len(scores))
        found = Detections.of(boxes[pairs // scores.shape[1]], best, pairs % scores.shape[1])
        return found.select(best >= (threshold or 0))

    def fuse_layers(self) -> None:
        layers: Any = self.decoder.layers
        merge_input_layers(self.selection, [layer.deformable for layer in layers])
        if self.takes_any_shape and not own_parts(vars(self.config)):  # theirs may be a line off
            self.encoder.assume_exact_halves()
        self.to(memory_format=torch.channels_last)

    def follow(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def class_layers(self) -> Iterator[str]:
        yield from ("selection.class_head", "decoder.class_heads", "noisy_labels")


def _backbone(config: DetrConfig) -> ResNetVd | TimmBackbone:
    strides = sorted({*config.strides, *[_DETAIL_STRIDE] * config.close_look})
    if config.backbone:
        return TimmBackbone(config.backbone, config.in_channels, strides)
    if strides != [8, 16, 32]:
        raise InputError(
            "other strides and close_look need a timm backbone, and can't start from a model with "
            "the built-in one; give --init resnet18.a1_in1k, or --model orsso-detr"
        )
    return ResNetVd(config.backbone_widths, config.backbone_depth, config.in_channels)


def _sides(images: Tensor) -> Tensor:
    height, width = images.shape[-2:]
    # Made on the device, since a CUDA graph can't capture a copy from the host.
    return (width + torch.arange(2, device=images.device) * (height - width)).float()
