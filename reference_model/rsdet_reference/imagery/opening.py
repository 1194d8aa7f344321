"""From whatever a user calls an image to a `Scene`."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rsdet_reference.errors import InputError, require_geo
from rsdet_reference.imagery.picture import Picture, is_deep_colour, open_picture
from rsdet_reference.imagery.scene import ArrayScene, Scene

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor | Scene

RASTER_SUFFIXES = {".jp2", ".tif", ".tiff", ".vrt"}
IMAGE_SUFFIXES = {".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".webp", *RASTER_SUFFIXES}


def list_images(folder: Path) -> list[Path]:
    """The image files in a folder, without the hidden ones that file managers leave."""
    return [
        path
        for path in sorted(folder.iterdir(), key=attrgetter("name"))
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    ]


def version_of(path: Path) -> tuple[int, int, int]:
    """For the keys of caches, as it changes with the file."""
    state = path.stat()
    return state.st_size, state.st_ctime_ns, state.st_mtime_ns


@contextmanager
def open_scene(image: ImageLike) -> Iterator[Scene]:
    """Open a path, a PIL image, an (H, W, C) array or a (C, H, W) tensor. Nothing is decoded."""
    if isinstance(image, Scene):
        yield image
    elif isinstance(image, str | os.PathLike):
        path = image if isinstance(image, Path) else Path(image)
        if path.suffix.lower() not in RASTER_SUFFIXES:
            with open_picture(path) as picture:
                scene = Picture(picture, str(path))
                if not is_deep_colour(picture):
                    yield scene
                    return
        with _open_raster(path) as raster:
            yield raster
    elif isinstance(image, Image.Image):
        if is_deep_colour(image):
            raise InputError("Pillow would cut this image's bands to 8 bits; give its path instead")
        yield Picture(image, "the image")
    else:
        yield ArrayScene(_bands_first(image))


def _open_raster(path: Path) -> AbstractContextManager[Scene]:
    require_geo("rasterio", path)
    from rsdet_reference.imagery.raster import open_raster

    return open_raster(path)


def _bands_first(image: object) -> np.ndarray:
    if isinstance(image, Tensor):
        pixels = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
        problem = f"a tensor must be (C, H, W), got {pixels.shape}"
    elif isinstance(image, np.ndarray):
        pixels = np.moveaxis(np.atleast_3d(image), -1, 0)
        problem = f"an array must be (H, W, C), got {image.shape}"
    else:
        raise InputError(
            f"an image is a path, a PIL image, an array or a tensor, got a {type(image).__name__}"
        )
    if pixels.ndim != 3 or pixels.size == 0 or pixels.dtype.kind not in "uif":
        raise InputError(f"an image given as {problem} of {pixels.dtype}")
    return pixels
