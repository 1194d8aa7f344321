"""One way to read an image and fit it to a model, for training, scoring and drawing alike."""

import os
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from rsdet_reference.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def list_images(folder: Path) -> list[Path]:
    """The image files in a folder, without the hidden ones that file managers leave."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )


def load_image(image: ImageLike) -> Tensor:
    """Give an image as (3, H, W) uint8 RGB, turned upright by its EXIF tag."""
    if isinstance(image, str | os.PathLike):
        try:
            with Image.open(image) as opened:
                return _from_pil(opened)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the image {image}: {error}") from error
    if isinstance(image, Image.Image):
        return _from_pil(image)
    if isinstance(image, np.ndarray):
        pixels = torch.from_numpy(np.atleast_3d(image).copy()).movedim(-1, 0)
        return _from_pixels(pixels, f"an array must be (H, W, 3), got {image.shape}")
    if isinstance(image, Tensor):
        return _from_pixels(image.cpu(), f"a tensor must be (3, H, W), got {tuple(image.shape)}")
    raise InputError(
        f"an image is a path, a PIL image, an array or a tensor, got a {type(image).__name__}"
    )


def resize(image: Tensor, height: int, width: int) -> Tensor:
    return TF.resize(image, [height, width], antialias=True)


def _from_pil(image: Image.Image) -> Tensor:
    if image.mode.startswith(("I", "F")):  # converting would clip these at 255
        raise InputError(
            f"its pixels have more than 8 bits (mode {image.mode}); scale it to 8 bits"
        )
    upright = ImageOps.exif_transpose(image)
    return torch.from_numpy(np.array(upright.convert("RGB"))).permute(2, 0, 1)


def _from_pixels(pixels: Tensor, shape_problem: str) -> Tensor:
    if pixels.ndim != 3 or len(pixels) not in (1, 3) or pixels.numel() == 0:
        raise InputError(f"an image given as {shape_problem}")
    if pixels.is_floating_point() and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels.float() * 255).round().to(torch.uint8)
    if pixels.dtype != torch.uint8:
        raise InputError(
            f"pixels must be uint8, or floats from 0 to 1; got {pixels.dtype} "
            f"from {pixels.double().min():g} to {pixels.double().max():g}"
        )
    return pixels.expand(3, -1, -1)
