"""An exponential moving average of a model, which is what gets scored and saved."""

import copy
import math

import torch

from rsdet_reference.config import Recipe
from rsdet_reference.models import DetectionModel

_MEMORY_SHARE = 0.03  # of a run's steps


class MovingAverage:
    def __init__(self, model: DetectionModel, recipe: Recipe, total_steps: int) -> None:
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.updates = 0
        memory = min(max(1, _MEMORY_SHARE * total_steps), 10_000)
        settings: tuple[float, float] = recipe.ema or (1 - 1 / memory, memory)
        self.decay, self.ramp = settings

    @torch.no_grad()
    def update(self, model: DetectionModel) -> None:
        self.updates += 1
        # The ramp lets the average forget the starting weights quickly.
        decay = self.decay * (1 - math.exp(-self.updates / self.ramp))
        torch._foreach_lerp_(_float_tensors(self.model), _float_tensors(model), 1 - decay)


def _float_tensors(model: DetectionModel) -> list[torch.Tensor]:
    return [t for t in (*model.parameters(), *model.buffers()) if t.is_floating_point()]
