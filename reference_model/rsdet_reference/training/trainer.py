"""One step of training, and the state that steps change."""

from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.config import Recipe
from rsdet_reference.data.loader import seed_from
from rsdet_reference.errors import TrainingError
from rsdet_reference.imagery.sizing import as_floats
from rsdet_reference.models import DetectionModel
from rsdet_reference.training.ema import MovingAverage
from rsdet_reference.training.optimizer import parameter_groups, rate_factor

MOST_BAD_STEPS = 10  # in a row


class Trainer:
    def __init__(
        self, fabric: Fabric, model: DetectionModel, recipe: Recipe, steps_per_epoch: int
    ) -> None:
        self.fabric, self.recipe = fabric, recipe
        self.total_steps = recipe.epochs * steps_per_epoch
        self.bad_steps_allowed = min(MOST_BAD_STEPS, self.total_steps)
        self.steps = self.bad_steps = 0
        self.scaler = getattr(fabric.strategy.precision, "scaler", None)  # only fp16 has one

        model.to(fabric.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        model.follow(recipe)
        self.model = model.train()
        self.average = MovingAverage(model, recipe, self.total_steps)
        # Fabric can't clip the gradients of a fused optimizer that has a scaler.
        optimizer = torch.optim.AdamW(parameter_groups(model, recipe), fused=self.scaler is None)
        self.forward, self.optimizer = fabric.setup(model, optimizer)

    @property
    def lr(self) -> float:
        return self.optimizer.param_groups[0]["lr"]

    def step(self, images: Tensor, objects: list[Objects]) -> dict[str, float] | None:
        """Learn from a batch. Returns its losses, or None if it was skipped."""
        torch.manual_seed(seed_from(self.recipe.seed, self.steps))  # so no RNG state needs saving
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(self.steps, self.total_steps, self.recipe)
        self.steps += 1
        images, objects = self.fabric.to_device((images, objects))
        images = as_floats(images.contiguous(memory_format=torch.channels_last))
        statistics = [buffer.clone() for buffer in self.model.buffers()]

        losses = self.forward(images, objects)
        loss = torch.stack(list(losses.values())).sum()
        self.optimizer.zero_grad()
        self.fabric.backward(loss)
        norm = self.fabric.clip_gradients(
            self.forward, self.optimizer, max_norm=self.recipe.clip_norm, error_if_nonfinite=False
        )
        assert norm is not None
        if not torch.isfinite(loss + norm):
            self._skip(losses, statistics)
            return None
        self.optimizer.step()
        self.average.update(self.model)
        self.bad_steps = 0
        return {name: value.item() for name, value in losses.items()}

    def _skip(self, losses: dict[str, Tensor], statistics: list[Tensor]) -> None:
        """Undo what the forward pass did to BatchNorm, and stop if this keeps happening."""
        for buffer, before in zip(self.model.buffers(), statistics, strict=True):
            buffer.copy_(before)
        broken = [f"the {name} loss" for name, value in losses.items() if not value.isfinite()]
        if self.scaler is not None:
            self.scaler.update()
            if not broken and self.scaler.get_scale() >= 1:
                return  # an overflow, by which the scaler finds its scale
        self.bad_steps += 1
        if self.bad_steps >= self.bad_steps_allowed:
            raise TrainingError(
                f"{' and '.join(broken) or 'the gradient'} became NaN or infinite in "
                f"{self.bad_steps} steps in a row, up to step {self.steps}. They changed nothing, "
                "and any saved epoch is intact. Try a lower --lr, or --precision 32-true"
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self.model.state_dict(),
            "average": self.average.model.state_dict(),
            "average_updates": self.average.updates,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler and self.scaler.state_dict(),
            "steps": self.steps,
            "bad_steps": self.bad_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.average.model.load_state_dict(state["average"])
        self.average.updates = state["average_updates"]
        for group in state["optimizer"]["param_groups"]:
            group["fused"] = self.scaler is None  # the precision may have changed
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scaler is not None and state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.steps, self.bad_steps = state["steps"], state["bad_steps"]
