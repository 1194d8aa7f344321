"""The detector: backbone, encoder, query selection and decoder."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import HybridEncoder
from rsdet_reference.boxes import Detections, Objects
from rsdet_reference.models.base import DetectionModel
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
from rsdet_reference.models.detr.loss import BoxLoss, Criterion
from rsdet_reference.models.detr.oriented_coder import OrientedCoder
from rsdet_reference.models.detr.selection import QuerySelection
from rsdet_reference.models.own_blocks import own_parts

MOST_QUERIES = 300  # unless the user asks for more; attention and matching grow with their square


class RTDETR(DetectionModel):
    config: DetrConfig
    layers_by_option: dict[str, list[str]]
    most_queries, criterion_type = MOST_QUERIES, Criterion
    detail: nn.Module  # with a close look
    before_head: nn.ModuleList  # with a block there

    def __init__(
        self,
        config: DetrConfig,
        backbone: nn.Module,
        encoder: HybridEncoder,
        selection: QuerySelection,
        decoder: Decoder,
    ) -> None:
        super().__init__()
        self.config, self.backbone, self.encoder = config, backbone, encoder
        self.selection, self.decoder = selection, decoder
        self.noisy_labels = nn.Embedding(config.num_classes + 1, config.width, config.num_classes)
        self.box_loss: BoxLoss | None = None

    @property
    def takes_any_shape(self) -> bool:  # type: ignore[override]
        return self.config.relative_boxes

    @property
    def most_objects(self) -> int:  # type: ignore[override]
        return self.config.queries

    def forward(
        self,
        images: Tensor,
        objects: Sequence[Objects] | None = None,
        criterion: Criterion | None = None,
    ) -> Predictions | dict[str, Tensor]:
        """Logits and boxes; or, given the true objects, the losses, by default RT-DETR's.

        Upright boxes are centres and sizes as shares of the image, and rotated ones are in the
        seven numbers of `OrientedCoder`. `propose` gives either in pixels.
        """
        padded = self.pad(images)
        coder, found = coder_of(self.config)(_sides(padded)), self.backbone(padded)
        maps = self.encoder(found[-len(self.config.strides) :])
        if self.config.head:
            maps = [block(own) for block, own in zip(self.before_head, maps, strict=True)]
        detail = self.detail(found[0], maps[0]) if self.config.close_look else None
        if objects is not None:
            targets = [Target(coder.encode(own), own.labels) for own in objects]
            return self._losses(maps, detail, coder, targets, criterion or Criterion())

        dense = not self.selection.is_fused  # as RT-DETR, whose GFLOPs count a box for every cell
        memory, _, (_, boxes), queries = self.selection(maps, coder, self.config.queries, dense)
        logits, boxes = self.decoder(queries, boxes, coder, memory, detail, queries.shape[1])[-1]
        if not self.config.oriented:
            boxes = boxes * (_sides(padded) / _sides(images)).repeat(2)
        return Predictions(logits, boxes)

    def _losses(
        self,
        maps: list[Tensor],
        detail: Tensor | None,
        coder: BoxCoder,
        targets: list[Target],
        criterion: Criterion,
    ) -> dict[str, Tensor]:
        config, count = self.config, criterion.queries(targets, self.config.queries)
        memory, every_cell, best_cells, queries = self.selection(
            maps, coder, count, criterion.dense
        )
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
        return criterion(
            targets, coder, self.box_loss, noisy, Predictions.join(layers), best_cells, every_cell
        )

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, boxes = self(images)
        return coder_of(self.config)(_sides(images)).decode(boxes), logits.float().sigmoid()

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

    def class_layers(self) -> Iterator[str]:
        yield from ("selection.class_head", "decoder.class_heads", "noisy_labels")


def coder_of(config: DetrConfig) -> type[NormalizedBoxCoder | OrientedCoder]:
    if config.oriented:
        return OrientedCoder
    return RelativeCoder if config.relative_boxes else NormalizedBoxCoder


def _sides(images: Tensor) -> Tensor:
    height, width = images.shape[-2:]
    # Made on the device, since a CUDA graph can't capture a copy from the host.
    return (width + torch.arange(2, device=images.device) * (height - width)).float()
