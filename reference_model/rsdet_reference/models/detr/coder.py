"""What a box is inside the DETR. The selection, decoder, matcher and losses ask a coder."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.models.detr.geometry import from_corners, iou_and_giou, to_corners, to_logits


class Predictions(NamedTuple):
    logits: Tensor  # (B, N, classes)
    boxes: Tensor  # (B, N, the coder's size)

    @classmethod
    def join(cls, batches: Sequence["Predictions"]) -> "Predictions":
        return cls(*map(torch.cat, zip(*batches, strict=True)))

    def of_queries(self, start: int, stop: int | None = None) -> "Predictions":
        return Predictions(self.logits[:, start:stop], self.boxes[:, start:stop])


class Target(NamedTuple):
    boxes: Tensor  # (M, the coder's size)
    labels: Tensor  # (M,)


class Fit(NamedTuple):
    """How well boxes meet true ones."""

    distance: Tensor  # the weighted L1 loss
    overlap: Tensor  # from 0 to 1, and what a match should score
    agreement: Tensor  # at most 1, and with a gradient also where the boxes are apart


@dataclass(frozen=True)
class BoxCoder(ABC):
    """For inputs of one shape. A box is `size` numbers in fp32, since bf16 has only 256 steps."""

    sides: Tensor  # the input's width and height
    size: ClassVar[int] = 4
    overlap_loss: ClassVar[str] = "giou"

    @abstractmethod
    def encode(self, objects: Objects) -> Tensor: ...

    @abstractmethod
    def decode(self, boxes: Tensor) -> Tensor:
        """In pixels: xyxy or, if the boxes are rotated, four corners."""

    @abstractmethod
    def anchors(self, cells: Tensor, level: int, shape: torch.Size) -> Tensor:
        """A box on each cell of a level, from the cells' centres as shares of the input."""

    def usable(self, anchors: Tensor) -> Tensor | None:
        """Which cells may propose an object. None stands for all."""
        return None

    @abstractmethod
    def moved(self, boxes: Tensor, steps: Tensor) -> Tensor:
        """After the steps that a box head gave. Zeros change nothing."""

    @abstractmethod
    def disturbed(self, boxes: Tensor, far: Tensor) -> Tensor:
        """For denoising: a little off, or too far off to count where `far` is 1."""

    @abstractmethod
    def as_shares(self, boxes: Tensor) -> Tensor:
        """In the four or six numbers that `DeformableAttention` and `CloseLook` take."""

    @abstractmethod
    def described(self, boxes: Tensor) -> Tensor:
        """Four numbers for the place and size of each, from which its query's position is made."""

    @abstractmethod
    def overlaps(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """A `Fit`'s overlap and agreement. Leading axes broadcast."""

    @abstractmethod
    def distance(self, boxes: Tensor, true: Tensor) -> Tensor: ...

    def among(self, boxes: Tensor) -> Tensor | None:
        """The (B, Q, Q) overlaps for `OverlapHint`. None leaves them to its own, faster IoU."""
        return self.overlaps(boxes[:, :, None], boxes[:, None])[0]

    def fit(self, boxes: Tensor, true: Tensor) -> Fit:
        return Fit(self.distance(boxes, true), *self.overlaps(boxes, true))


class NormalizedBoxCoder(BoxCoder):
    """RT-DETR's: centre, width and height as shares of the input, with steps in their logits."""

    def encode(self, objects: Objects) -> Tensor:
        return from_corners(objects.boxes / self.sides.repeat(2))

    def decode(self, boxes: Tensor) -> Tensor:
        return to_corners(boxes) * self.sides.repeat(2)

    def anchors(self, cells: Tensor, level: int, shape: torch.Size) -> Tensor:
        return torch.cat([cells, torch.full_like(cells, 0.05 * 2**level)], dim=-1)

    def usable(self, anchors: Tensor) -> Tensor | None:
        # RT-DETR blanks the cells within 1% of the border, and its weights expect that.
        return ((anchors > 0.01) & (anchors < 0.99)).all(dim=-1, keepdim=True)

    def moved(self, boxes: Tensor, steps: Tensor) -> Tensor:
        return (to_logits(boxes) + steps).sigmoid()

    def disturbed(self, boxes: Tensor, far: Tensor) -> Tensor:
        return from_corners(_edges_moved(boxes, far, 0.5).clamp(0, 1)).clamp(1e-5, 1 - 1e-5)

    def as_shares(self, boxes: Tensor) -> Tensor:
        return boxes

    def described(self, boxes: Tensor) -> Tensor:
        return boxes

    def overlaps(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return iou_and_giou(a, b)

    def among(self, boxes: Tensor) -> None:
        return None

    def distance(self, boxes: Tensor, true: Tensor) -> Tensor:
        return 5 * (boxes - true).abs().sum(dim=-1)


ANCHOR_CELLS = 2.5  # an anchor's side, in cells of its level
USUAL_SIDE = 256  # pixels; what sizes are told in, in place of the input's own side
STEP, LONGEST_STEP = 0.5, 4  # a head's output of 1 moves a box by half of its size


class RelativeCoder(NormalizedBoxCoder):
    """Steps and errors count in units of the box's own size, so a small box weighs like any other.

    Nothing depends on the input's size, so the model can learn on crops and then see whole images.
    """

    def anchors(self, cells: Tensor, level: int, shape: torch.Size) -> Tensor:
        across, down = (torch.ones_like(cells[:, :1]) * ANCHOR_CELLS / n for n in shape[::-1])
        return torch.cat([cells, across, down], dim=-1)

    def usable(self, anchors: Tensor) -> None:
        return None

    def moved(self, boxes: Tensor, steps: Tensor) -> Tensor:
        centre, size = boxes.chunk(2, dim=-1)
        shift, growth = (STEP * steps.to(boxes.dtype)).chunk(2, dim=-1)
        growth = growth.clamp(-LONGEST_STEP, LONGEST_STEP).exp()
        return torch.cat([centre + shift * size, size * growth], dim=-1)

    def disturbed(self, boxes: Tensor, far: Tensor) -> Tensor:
        centre, size = from_corners(_edges_moved(boxes, far, 0.25)).chunk(2, dim=-1)
        return torch.cat([centre, size.maximum(1 / self.sides)], dim=-1)

    def described(self, boxes: Tensor) -> Tensor:
        centre, size = boxes.chunk(2, dim=-1)
        return torch.cat([centre, size * self.sides / USUAL_SIDE], dim=-1)

    def distance(self, boxes: Tensor, true: Tensor) -> Tensor:
        (centre, size), (true_centre, true_size) = boxes.chunk(2, -1), true.chunk(2, -1)
        true_size = true_size.maximum(1 / self.sides)
        errors = ((centre - true_centre) / true_size).abs()
        return (errors + (size.log() - true_size.log()).abs() / 2).sum(dim=-1)


def _edges_moved(boxes: Tensor, far: Tensor, most: float) -> Tensor:
    """As xyxy. Each moves by up to `most` of the box's size or, if far, by once to twice that."""
    distance = torch.rand_like(boxes) + far
    direction = 2 * torch.randint_like(boxes, 2) - 1
    return to_corners(boxes) + direction * distance * boxes[..., 2:].repeat(1, 1, 2) * most
