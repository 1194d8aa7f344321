"""All that training, scoring and prediction may ask of a detector."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.block import Layer
from rsdet_blocks.checks import check_feature_map
from rsdet_reference.boxes import Detections, Objects

STRIDE = 32


class Proposer(ABC):
    """What prediction needs, from a PyTorch model or from an exported one.

    `config` is a frozen dataclass from which the model can be rebuilt; its `queries` is the most
    detections that an image can have.
    """

    config: Any
    default_threshold = 0.3
    takes_any_shape = False  # so a tile that an image doesn't fill needs no padding

    def input_shape(self, height: int, width: int, size: int) -> tuple[int, int]:
        """What an image should be resized to, for a model that was trained at `size`."""
        return size, size

    @abstractmethod
    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, 4) boxes or (B, N, 4, 2) corners in pixels, and (B, N, classes) scores."""

    @abstractmethod
    def choose(self, boxes: Tensor, scores: Tensor, threshold: float | None) -> Detections:
        """The objects among one image's proposals, best first."""

    def detect(self, images: Tensor, threshold: float | None) -> list[Detections]:
        """The objects that score at least `threshold`; for None, all that AP needs."""
        return [self.choose(*image, threshold) for image in zip(*self.propose(images), strict=True)]


class DetectionModel(Layer, Proposer):
    """A detector of (B, in_channels, H, W) images in 0..1, of any size.

    `model(images)` gives the raw predictions, and `model(images, targets)` the named losses,
    already weighted.
    """

    backbone: nn.Module
    layers_by_option: Mapping[str, Sequence[str]]  # the layers that each brings in or reshapes
    # Where a recipe shapes the losses: `of(recipe)` gives a third argument for `model`.
    criterion_type: Any = None
    padding_value = 0.0
    most_objects: int | None = None  # that a training input may show
    most_queries = sys.maxsize  # that `adapt_to` may choose

    def adapt_to(self, objects: Sequence[Objects]) -> None:
        """Suit the training images' objects, at their size in the input, before a new run."""
        most = min(max(len(image.labels) for image in objects), self.most_queries)
        self.config = replace(self.config, queries=max(self.config.queries, most))

    def layers_unlike(self, other: dict[str, Any]) -> Iterator[str]:
        """Name the layers that a model with the config `other` can't be expected to fill."""
        for option, layers in self.layers_by_option.items():
            if other.get(option) != getattr(self.config, option):
                yield from layers

    @abstractmethod
    def class_layers(self) -> Iterator[str]:
        """Name the layers whose rows stand for classes."""

    def check_input(self, images: Tensor) -> None:
        check_feature_map(self, images, self.config.in_channels)

    def pad(self, images: Tensor) -> Tensor:
        """Pad on the right and below, so that each level is exactly half of the one before."""
        height, width = images.shape[-2:]
        return F.pad(images, (0, -width % STRIDE, 0, -height % STRIDE), value=self.padding_value)


def is_added(name: str) -> bool:
    """Whether a layer or tensor belongs to a block that `insert` put in."""
    return "inserted" in name.split(".")
