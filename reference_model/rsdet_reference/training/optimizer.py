"""Which parameters learn, in which groups, and their learning rates over a run."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.modes import observing
from rsdet_reference.config import Recipe
from rsdet_reference.models.base import DetectionModel, is_added

_LONGEST_WARMUP = 1000
_NARROWEST_FOR_MUON = 24  # box heads, gates and depthwise kernels stay with AdamW


def parameter_groups(
    model: DetectionModel, recipe: Recipe, class_layers: Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """The backbone has its own rate. Norms and biases, having one axis, are not decayed.

    Muon gets no layer whose rows stand for classes: it would move a rare one as far as any other.
    """
    backbone = {own for name, own in model.backbone.named_parameters() if not is_added(name)}
    by_class = map(
        model.get_submodule, model.class_layers() if class_layers is None else class_layers
    )
    for_adamw = backbone.union(*(layer.parameters() for layer in by_class))
    learning = {name: p for name, p in model.named_parameters() if p.requires_grad}
    matrices = {
        name: p
        for name, p in learning.items()
        if recipe.muon_ratio and p not in for_adamw and _suits_muon(name, p)
    }
    groups = [
        {
            "params": [
                p
                for name, p in learning.items()
                if name not in matrices and (p in backbone, p.ndim > 1) == (in_backbone, decayed)
            ],
            "peak_lr": recipe.lr * (recipe.backbone_lr_ratio if in_backbone else 1),
            "weight_decay": recipe.weight_decay if decayed else 0,
        }
        for in_backbone in (False, True)
        for decayed in (True, False)
    ]
    muon = {"params": [*matrices.values()], "peak_lr": recipe.lr * recipe.muon_ratio, "muon": True}
    return groups + [groups[0] | muon] * bool(matrices)


def _suits_muon(name: str, weight: Tensor) -> bool:
    wide = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _NARROWEST_FOR_MUON
    return wide and "offsets" not in name  # sampling points should move little


@torch.no_grad()
def freeze_early_layers(model: DetectionModel) -> None:
    """Fix the backbone's layers up to stride 4. They are general, and the dearest to train."""

    def freeze_if_fine(layer: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] >= 64 // 4:
            early.append(layer)

    early: list[nn.Module] = []
    weight = next(model.parameters())
    with ExitStack() as hooks, observing(model):
        for layer in model.backbone.modules():
            hooks.enter_context(layer.register_forward_hook(freeze_if_fine))
        model.backbone(weight.new_zeros(1, model.config.in_channels, 64, 64))
    for layer in early:
        layer.eval().requires_grad_(False)
    for name, layer in model.backbone.named_modules():
        if is_added(name):
            layer.train().requires_grad_(True)


def rate_factor(step: int, total_steps: int, recipe: Recipe) -> float:
    """The share of the peak rate at a step, counted from 0: up, level, and down."""
    warmup = min(recipe.warmup_share * total_steps, _LONGEST_WARMUP)
    decay = recipe.decay_share * total_steps
    left = min(1, (total_steps - step) / max(1, decay))
    if recipe.decay_shape == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    rising = min(1, (step + 1) / max(1, warmup))
    return rising * (left + (1 - left) * recipe.final_lr_ratio)
