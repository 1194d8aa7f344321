"""AdamW's parameter groups, and their learning rates over a run."""

import math
from typing import Any

from rsdet_reference.config import Recipe
from rsdet_reference.models import DetectionModel

_LONGEST_WARMUP = 1000


def parameter_groups(model: DetectionModel, recipe: Recipe) -> list[dict[str, Any]]:
    """The backbone has its own rate. Norms and biases, having one axis, are not decayed."""
    backbone = set(model.backbone.parameters())
    return [
        {
            "params": [
                parameter
                for parameter in model.parameters()
                if (parameter in backbone, parameter.ndim > 1) == (in_backbone, decayed)
            ],
            "peak_lr": recipe.lr * (recipe.backbone_lr_ratio if in_backbone else 1),
            "weight_decay": recipe.weight_decay if decayed else 0,
        }
        for in_backbone in (False, True)
        for decayed in (True, False)
    ]


def rate_factor(step: int, total_steps: int, recipe: Recipe) -> float:
    """The share of the peak rate at a step, counted from 0: up, level, and down."""
    warmup = min(recipe.warmup_share * total_steps, _LONGEST_WARMUP)
    decay = recipe.decay_share * total_steps
    left = min(1, (total_steps - step) / max(1, decay))
    if recipe.decay_shape == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    rising = min(1, (step + 1) / max(1, warmup))
    return rising * (left + (1 - left) * recipe.final_lr_ratio)
