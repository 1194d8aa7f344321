"""An exponential moving average of a model, which is what gets scored and saved."""

import copy
import math

import torch

from rsdet_reference.config import Recipe
from rsdet_reference.models import DetectionModel


class MovingAverage:
    def __init__(self, model: DetectionModel, recipe: Recipe) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.recipe, self.updates = recipe, 0
        self._tensors: list[list[torch.Tensor]] = []  # listing them takes as long as the average

    @torch.no_grad()
    def update(self, model: DetectionModel, total_steps: int) -> None:
        self.updates += 1
        memory = min(max(1, self.recipe.ema_share * total_steps), 10_000)
        most, ramp = self.recipe.ema or (1 - 1 / memory, memory)
        # The ramp lets the average forget the starting weights quickly.
        decay = most * (1 - math.exp(-self.updates / ramp))
        self._tensors = self._tensors or [_float_tensors(self.model), _float_tensors(model)]
        torch._foreach_lerp_(self._tensors[0], self._tensors[1], 1 - decay)


def _float_tensors(model: DetectionModel) -> list[torch.Tensor]:
    return [t for t in (*model.parameters(), *model.buffers()) if t.is_floating_point()]
