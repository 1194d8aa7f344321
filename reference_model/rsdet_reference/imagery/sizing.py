"""Fitting an image to a model's input."""

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

LETTERBOX_GREY = 114


def fitted_shape(height: int, width: int, size: float) -> tuple[int, int]:
    """The same proportions, with `size` for the longer side."""
    scale = size / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize(image: Tensor, height: int, width: int) -> Tensor:
    return TF.resize(image, [height, width], antialias=True)


def pad(image: Tensor, height: int, width: int) -> Tensor:
    """Add black on the right and below, so that a small image keeps its scale in a tile."""
    return TF.crop(image, 0, 0, height, width)


def as_floats(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def grey_of(image: Tensor) -> float:
    return LETTERBOX_GREY if image.dtype == torch.uint8 else LETTERBOX_GREY / 255


def ground_of(image: Tensor) -> Tensor:
    """(C, 1, 1): the colour to paint objects out with. Black or grey might pass for others."""
    return image.flatten(1).median(dim=1).values[:, None, None]
