"""One way to read an image and fit it to a model, for training, scoring and drawing alike."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from rsdet_reference.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
LETTERBOX_GREY = 114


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
        with _opened(image) as opened:
            return _from_pil(opened)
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


def image_shape(path: Path) -> tuple[int, int]:
    """The height and width that `load_image` would give."""
    with _opened(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if on_its_side else (image.height, image.width)


def fitted_shape(height: int, width: int, size: float) -> tuple[int, int]:
    """The same proportions, with `size` for the longer side."""
    scale = size / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resize(image: Tensor, height: int, width: int) -> Tensor:
    return TF.resize(image, [height, width], antialias=True)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _from_pil(image: Image.Image) -> Tensor:
    if _has_deep_pixels(image):
        raise InputError("its channels have more than 8 bits; scale it to 8 bits")
    upright = ImageOps.exif_transpose(image)
    return torch.from_numpy(np.array(upright.convert("RGB"))).permute(2, 0, 1)


def _has_deep_pixels(image: Image.Image) -> bool:
    """Pillow would clip a deep grey image, and keep only the high byte of a colour one."""
    tiff_bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [8])
    png_16 = image.format == "PNG" and ";16" in str(getattr(image, "tile", ""))
    return image.mode.startswith(("I", "F")) or max(tiff_bits) > 8 or png_16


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
