"""What a named model costs."""

from typing import Any

import torch

from rsdet_blocks.cost import Cost, count
from rsdet_reference.errors import require_at_least
from rsdet_reference.models.presets import build_model


def model_info(name: str, num_classes: int = 10, size: int = 640, **options: Any) -> Cost:
    """Parameters and arithmetic for one square image, in all and by part."""
    require_at_least(32, size=size)
    return count(build_model(name, num_classes, **options), torch.zeros(1, 3, size, size))
