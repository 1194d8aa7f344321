"""The detector: backbone, encoder, query selection and decoder."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import HybridEncoder
from rsdet_reference.boxes import Detections, Objects
from rsdet_reference.config import Recipe
from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.detr.config import DetrConfig
from rsdet_reference.models.detr.decoder import Decoder
from rsdet_reference.models.detr.denoising import make_noisy_queries
from rsdet_reference.models.detr.geometry import Predictions, Target, from_corners, to_corners
from rsdet_reference.models.detr.loss import detr_losses
from rsdet_reference.models.detr.resnet import ResNetVd
from rsdet_reference.models.detr.selection import QuerySelection, Selection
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
}
_ENCODER_OPTIONS = (*_LAYERS_BY_OPTION, "heads", "feedforward")
_LAYERS_BY_OPTION["overlap_hint"] = ["decoder.hint"]


class RTDETR(DetectionModel):
    config: DetrConfig
    layers_by_option = _LAYERS_BY_OPTION

    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.config = config
        self.dense_loss = False
        backbone = (
            TimmBackbone(config.backbone, config.in_channels)
            if config.backbone
            else ResNetVd(config.backbone_widths, config.backbone_depth, config.in_channels)
        )
        levels = len(backbone.channels)
        self.backbone = backbone
        self.encoder = HybridEncoder(
            backbone.channels,
            config.width,
            **{name: getattr(config, name) for name in _ENCODER_OPTIONS},
        )
        self.selection = QuerySelection(config.width, config.num_classes, levels)
        self.decoder = Decoder(config, levels)
        self.noisy_labels = nn.Embedding(config.num_classes + 1, config.width, config.num_classes)

    def forward(
        self, images: Tensor, objects: Sequence[Objects] | None = None
    ) -> Predictions | dict[str, Tensor]:
        """Logits, and boxes as shares of the image; or, given the true objects, the losses."""
        padded = self.pad(images)
        maps, count = self.encoder(self.backbone(padded)), self.config.queries
        if objects is not None:
            sides = _sides(padded)
            targets = [Target(from_corners(boxes / sides), labels) for boxes, labels in objects]
            return self._losses(self.selection(maps, count, self.dense_loss), targets)

        memory, _, best_cells, queries = self.selection(maps, count)
        logits, boxes = self.decoder(queries, best_cells.boxes, memory, queries.shape[1])[-1]
        if padded.shape != images.shape:
            boxes = boxes * _sides(padded) / _sides(images)
        return Predictions(logits, boxes)

    def _losses(self, selection: Selection, targets: list[Target]) -> dict[str, Tensor]:
        noisy = make_noisy_queries(targets, self.config.num_classes, self.config.denoising_pairs)
        layers = self.decoder(
            torch.cat([self.noisy_labels(noisy.labels), selection.queries], dim=1),
            torch.cat([noisy.boxes, selection.best_cells.boxes], dim=1),
            selection.memory,
            selection.queries.shape[1],
            noisy.visibility(selection.queries.shape[1]),
        )
        return detr_losses(layers, selection.best_cells, selection.every_cell, noisy, targets)

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, boxes = self(images)
        return to_corners(boxes) * _sides(images), logits.float().sigmoid()

    def choose(self, boxes: Tensor, scores: Tensor, threshold: float | None) -> Detections:
        # The best pairs of query and class; one-to-one training leaves no need for NMS.
        best, pairs = scores.flatten().topk(len(scores))
        found = Detections(boxes[pairs // scores.shape[1]], best, pairs % scores.shape[1])
        return found.select(best >= (threshold or 0))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if vars(self).pop("fused", False):  # as release 0.1 pickled a fused model
            from rsdet_reference.models.detr.fused import read_by_level

            read_by_level(self)

    def follow(self, recipe: Recipe) -> None:
        self.dense_loss = recipe.dense_loss

    def class_layers(self) -> Iterator[str]:
        yield from ("selection.class_head", "decoder.class_heads", "noisy_labels")


def _sides(images: Tensor) -> Tensor:
    height, width = images.shape[-2:]
    # Made on the device, since a CUDA graph can't capture a copy from the host.
    is_height = torch.arange(4, device=images.device) % 2
    return (width + is_height * (height - width)).float()
