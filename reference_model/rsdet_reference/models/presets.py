"""The named models."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from rsdet_reference.config import Recipe
from rsdet_reference.errors import InputError
from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.detr import config as detr
from rsdet_reference.models.detr.build import build_detr
from rsdet_reference.models.own_blocks import own_parts, refuse_unknown_names, with_own_parts
from rsdet_reference.models.yolo import config as yolo
from rsdet_reference.models.yolo.model import YOLO


@dataclass(frozen=True)
class Preset:
    build: Callable[[Any], DetectionModel]
    config: Any
    init: str  # the default starting weights
    recipes: Mapping[str, Recipe]


PRESETS = {
    "orsso-detr": Preset(build_detr, detr.ORSSO_DETR, "coco", detr.ORSSO_RECIPES),
    "orsso-detr-small": Preset(build_detr, detr.ORSSO_DETR_SMALL, detr.RESNET, detr.SMALL_RECIPES),
    "orsso-detr-nano": Preset(build_detr, detr.ORSSO_DETR_NANO, detr.RESNET, detr.RECIPES),
    "rtdetr-r18": Preset(build_detr, detr.RTDETR_R18, "coco", detr.ORSSO_RECIPES),
    "aerial-detr": Preset(build_detr, detr.AERIAL_DETR, detr.CONVNEXT, detr.AERIAL_RECIPES),
    "aerial-detr-light": Preset(
        build_detr, detr.AERIAL_DETR_LIGHT, detr.MOBILENET, detr.LIGHT_RECIPES
    ),
    "i-yolo-v5": Preset(YOLO, yolo.I_YOLO_V5, "none", yolo.RECIPES),
    "yolov5s": Preset(YOLO, yolo.YOLOV5S, "none", yolo.RECIPES),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise InputError(f"there is no model {name!r}; choose from {', '.join(PRESETS)}")
    return PRESETS[name]


def model_config(name: str, **options: Any) -> Any:
    """The named model's config, with the options in place of its own values."""
    config = find_preset(name).config
    known = [field.name for field in fields(config)]
    for option in options:
        if option == "oriented" and option not in known:
            raise InputError(f"{name} finds only upright boxes; use a DETR, such as aerial-detr")
        if option not in known:
            raise InputError(f"{name} has no option {option!r}; it has {', '.join(known)}")
    refuse_unknown_names(options)
    # JSON has no tuples.
    return replace(
        config, **{k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
    )


def build_model(name: str, num_classes: int = 10, **options: Any) -> DetectionModel:
    """Build a named model with random weights. Nothing is downloaded.

    A switch such as `fcm` also takes a block of your own, as a class or as "module:name".

    >>> model = build_model("orsso-detr", num_classes=10, fcm=False)
    >>> sum(parameter.numel() for parameter in model.parameters())
    19639426
    """
    config = model_config(name, num_classes=num_classes, **options)
    build = find_preset(name).build
    return with_own_parts(build, config) if own_parts(vars(config)) else build(config)
