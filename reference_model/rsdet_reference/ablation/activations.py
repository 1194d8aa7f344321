"""Where in an image a layer responds, as a picture."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor

from rsdet_reference.errors import InputError
from rsdet_reference.imagery import ImageLike, Window, open_scene
from rsdet_reference.imagery.drawing import preview
from rsdet_reference.imagery.sizing import as_floats, pad, resize
from rsdet_reference.inference import Detector
from rsdet_reference.models.base import STRIDE
from rsdet_reference.models.weights import load_model

_SIDE = 1024


@torch.no_grad()
def draw_activations(
    weights: str | os.PathLike[str], image: ImageLike, layer: str, trust: list[str] | None = None
) -> Image.Image:
    """The length of a layer's output at each place, from dark to bright over the image.

    The model is not fused, so every layer keeps its name. A scene shows its middle tile.
    """
    model, card = load_model(Path(weights), trusted=trust)
    with open_scene(image) as scene:
        _, fit, read = Detector(model.eval(), card).prepare(scene)
        top, left = (np.subtract(scene.shape, fit.tile) // 2).tolist()
        pixels, _ = read(window := Window(left, top, fit.tile[1], fit.tile[0]))
        picture = preview(scene, _SIDE, window)

    maps: dict[str, Tensor] = {}
    for name, module in model.named_modules():

        def keep(_: object, __: object, y: Any, name: str = name) -> None:
            if isinstance(y, Tensor) and y.ndim == 4:
                maps[name] = y[0].norm(dim=0)

        module.register_forward_hook(keep)
    model(as_floats(resize(pad(pixels, *fit.view), *fit.shape))[None])
    if layer not in maps:
        near = get_close_matches(layer, maps, 8, 0)
        raise InputError(
            f"no layer {layer!r} gives a feature map; the nearest are {', '.join(near)}"
        )

    # The map also covers what the image and the input were padded with.
    padded = np.add(fit.shape, np.negative(fit.shape) % STRIDE)
    shown = np.multiply(pixels.shape[1:], fit.shape) / fit.view / padded * maps[layer].shape
    heat = np.asarray(
        Image.fromarray(maps[layer].numpy()).resize(picture.size, box=(0, 0, shown[1], shown[0]))
    )
    colours = colormaps["inferno"]((heat - heat.min()) / (np.ptp(heat) or 1), bytes=True)
    return Image.blend(picture, Image.fromarray(colours[..., :3]), 0.6)
