"""The detector: backbone, neck and head, with non-maximum suppression."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from rsdet_reference.boxes import Detections, Objects
from rsdet_reference.console import say
from rsdet_reference.imagery.sizing import LETTERBOX_GREY, fitted_shape
from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.yolo.anchors import LEAST_COVERAGE, coverage, fit_anchors
from rsdet_reference.models.yolo.backbone import Backbone
from rsdet_reference.models.yolo.config import WIDTHS, YoloConfig
from rsdet_reference.models.yolo.head import Head, decode_level
from rsdet_reference.models.yolo.loss import yolo_losses
from rsdet_reference.models.yolo.neck import Neck

_MOST_INTO_NMS = 10_000  # its time grows with the square of this

_LAYERS_BY_OPTION = {
    "in_channels": ["backbone.focus"],
    "res2": [f"backbone.stages.{stride}.c3.units" for stride in WIDTHS],
    "dense": ["neck.top_down", "neck.bottom_up"],
    "p2": [
        "neck.laterals.8",
        "neck.top_down.4",
        "neck.downsamples.8",
        "neck.bottom_up.8",
        "head.convs.4",
        "head.anchors",
    ],
}


class YOLO(DetectionModel):
    config: YoloConfig
    layers_by_option = _LAYERS_BY_OPTION
    default_threshold = 0.25
    padding_value = LETTERBOX_GREY / 255

    def __init__(self, config: YoloConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = Backbone(config)
        self.neck = Neck(config)
        self.head = Head(config)

    def forward(
        self, images: Tensor, objects: Sequence[Objects] | None = None
    ) -> tuple[Tensor, Tensor] | dict[str, Tensor]:
        """Every anchor's box in pixels and class scores; or, given the true objects, the losses."""
        levels = self.head(self.neck(self.backbone(self.pad(images))))
        anchors, strides = self.head.anchors, self.config.strides
        if objects is not None:
            with torch.autocast(images.device.type, enabled=False):
                return yolo_losses(levels, anchors, strides, objects)
        boxes, scores = zip(*map(decode_level, levels, anchors, strides), strict=True)
        return torch.cat(boxes, dim=1), torch.cat(scores, dim=1)

    def input_shape(self, height: int, width: int, size: int) -> tuple[int, int]:
        return fitted_shape(height, width, size)  # `pad` completes the letterbox

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self(images)

    def choose(self, boxes: Tensor, scores: Tensor, threshold: float | None) -> Detections:
        lowest, iou = (0.001, 0.6) if threshold is None else (threshold, 0.45)
        return suppress(boxes, scores, lowest, iou, self.config.queries)

    def adapt_to(self, objects: Sequence[Objects]) -> None:
        super().adapt_to(objects)
        sizes = Objects.join(objects).sizes()
        if (before := coverage(sizes, self.head.anchors)) < LEAST_COVERAGE:
            fitted = fit_anchors(sizes, len(self.config.strides))
            if (after := coverage(sizes, fitted)) > before:
                self.head.anchors.copy_(fitted)
                say(f"Refitted the anchors: they suit {after:.1%} of the boxes, not {before:.1%}.")
                return
        say(f"The anchors suit {before:.1%} of the boxes, and stay as they are.")

    def class_layers(self) -> Iterator[str]:
        yield "head"

    def fuse_layers(self) -> None:
        self.to(memory_format=torch.channels_last)


def suppress(boxes: Tensor, scores: Tensor, threshold: float, iou: float, most: int) -> Detections:
    """NMS within each class, over one image's (N, 4) boxes and (N, classes) scores."""
    rows, labels = (scores >= threshold).nonzero(as_tuple=True)
    found = Detections(boxes[rows], scores[rows, labels], labels)
    found = found.select(found.scores.topk(min(len(rows), max(_MOST_INTO_NMS, 10 * most))).indices)
    return found.select(batched_nms(found.boxes, found.scores, found.labels, iou)[:most])
