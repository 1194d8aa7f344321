"""What a named model costs."""

from typing import Any

import torch

from rsdet_blocks.cost import Cost, count
from rsdet_reference.errors import require_at_least
from rsdet_reference.models.presets import build_model, find_preset
from rsdet_reference.models.timm_backbone import has_timm_weights


def model_info(name: str, num_classes: int = 10, size: int = 640, **options: Any) -> Cost:
    """Parameters and arithmetic for one square image, in all and by part."""
    require_at_least(32, size=size)
    return count(build_model(name, num_classes, **options), torch.zeros(1, 3, size, size))


def default_backbone(name: str) -> str | None:
    """The timm model that the default starting weights bring, in place of the model's own."""
    preset = find_preset(name)
    swapped_in = has_timm_weights(preset.init) and preset.init != preset.config.backbone
    return preset.init if swapped_in else None
