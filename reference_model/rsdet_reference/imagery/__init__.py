"""Pixels: one way to open, scale and tile an image, for training, scoring and drawing alike."""

from rsdet_reference.imagery.bands import RGB, Bands, load_image
from rsdet_reference.imagery.opening import IMAGE_SUFFIXES, ImageLike, list_images, open_scene
from rsdet_reference.imagery.scene import Scene, Shape, Window

__all__ = [
    "IMAGE_SUFFIXES",
    "RGB",
    "Bands",
    "ImageLike",
    "Scene",
    "Shape",
    "Window",
    "list_images",
    "load_image",
    "open_scene",
]
