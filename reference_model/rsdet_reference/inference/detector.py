"""A trained model with its class names and preprocessing."""

import os
from pathlib import Path

import torch

from rsdet_blocks import fuse
from rsdet_reference.boxes import Detections, clip_boxes
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.images import ImageLike, load_image, resize
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.weights import ModelCard, load_model


class Detector:
    """Finds objects in images of any size. It holds a fused copy of the model."""

    def __init__(self, model: DetectionModel, card: ModelCard, size: int | None = None) -> None:
        require_at_least(32, size=size)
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
    ) -> "Detector":
        """Load a model.safetensors, or the one in a run's folder.

        Args:
            weights: The file or folder.
            device: By default a CUDA GPU if there is one.
            size: The side that images are resized to; by default that of training.
            queries: The most objects to find in an image; it may be raised after training.
        """
        options = {} if queries is None else {"queries": queries}
        model, card = load_model(Path(weights), **options)
        return cls(model.to(pick_device(device)), card, size)

    @property
    def class_names(self) -> list[str]:
        return self.card.class_names

    @torch.no_grad()
    def predict(self, image: ImageLike, threshold: float = 0.3) -> Detections:
        """The objects that score at least `threshold`, in the image's own pixels, on the CPU."""
        check_threshold(threshold)
        pixels = load_image(image)
        height, width = pixels.shape[1:]
        batch = resize(pixels, self.size, self.size)[None].to(self.device) / 255
        boxes, scores, labels = (part.cpu() for part in self.model.detect(batch)[0])
        boxes = boxes * torch.tensor([width, height, width, height]) / self.size
        found = Detections(clip_boxes(boxes, width, height), scores, labels)
        return found.select(scores >= threshold)


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be from 0 to 1, got {threshold}")
