"""A trained model with its class names and preprocessing."""

import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from rsdet_blocks import fuse
from rsdet_reference.boxes import Detections, box_sizes, clip_boxes, rescale_boxes
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.images import ImageLike, load_image, resize
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.weights import ModelCard, load_model


class Detector:
    """Finds objects in images of any size. It holds a fused copy of the model."""

    def __init__(
        self,
        model: DetectionModel,
        card: ModelCard,
        size: int | None = None,
        nms: float | None = None,
    ) -> None:
        require_at_least(32, size=size)
        if nms is not None and not 0 < nms < 1:
            raise InputError(f"nms must be an IoU between 0 and 1, got {nms}")
        self.nms = nms
        self.model = fuse(model)
        self.card = card
        self.size = size or card.size
        self.device = next(model.parameters()).device

    @classmethod
    def load(
        cls,
        weights: str | os.PathLike[str],
        *,
        device: str | torch.device | None = None,
        size: int | None = None,
        queries: int | None = None,
        nms: float | None = None,
    ) -> "Detector":
        """Load a model.safetensors, or the one in a run's folder.

        Args:
            weights: The file or folder.
            device: By default a CUDA GPU if there is one.
            size: The side that images are resized to; by default that of training.
            queries: The most objects to find in an image; it may be raised after training.
            nms: Drop each box that overlaps a better one of its class by more than this IoU.
        """
        options = {} if queries is None else {"queries": queries}
        model, card = load_model(Path(weights), **options)
        return cls(model.to(pick_device(device)), card, size, nms)

    @property
    def class_names(self) -> list[str]:
        return self.card.class_names

    def lowest_score(self, threshold: float | None) -> float:
        """The given threshold, checked, or else the model's own."""
        return self.model.default_threshold if threshold is None else check_threshold(threshold)

    def predict(self, image: ImageLike, threshold: float | None = None) -> Detections:
        """The objects that score at least `threshold`, in the image's own pixels, on the CPU.

        By default the threshold is 0.3 for a DETR and 0.25 for a YOLO.
        """
        lowest = self.lowest_score(threshold)
        return self._run(image, lambda batch: self.model.detect(batch, lowest))

    def candidates(self, image: ImageLike) -> Detections:
        """Like `predict`, with the unlikely objects that average precision needs."""
        return self._run(image, self.model.candidates)

    @torch.no_grad()
    def _run(self, image: ImageLike, detect: Callable[[Tensor], list[Detections]]) -> Detections:
        pixels = load_image(image)
        height, width = pixels.shape[1:]
        shape = self.model.input_shape(height, width, self.size)
        batch = resize(pixels, *shape)[None].to(self.device) / 255
        boxes, scores, labels = (part.cpu() for part in detect(batch)[0])
        boxes = clip_boxes(rescale_boxes(boxes, shape, (height, width)), width, height)
        # A box that lay wholly on the padding has no area left.
        found = Detections(boxes, scores, labels).select((box_sizes(boxes) > 0).all(dim=1))
        return found if self.nms is None else found.select(batched_nms(*found, self.nms))


def check_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be from 0 to 1, got {threshold}")
    return threshold
