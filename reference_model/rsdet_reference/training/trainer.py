"""One step of training, and the state that steps change."""

import math
import sys
from typing import Any

import torch
from lightning_fabric import Fabric
from timm.layers import convert_sync_batchnorm
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from rsdet_blocks import speed_up_training
from rsdet_reference.boxes import Objects
from rsdet_reference.config import Recipe
from rsdet_reference.data.loading.batches import seed_from
from rsdet_reference.errors import TrainingError
from rsdet_reference.imagery.sizing import as_floats
from rsdet_reference.models import DetectionModel
from rsdet_reference.training.ema import MovingAverage
from rsdet_reference.training.muon import AdamWAndMuon
from rsdet_reference.training.optimizer import freeze_early_layers, parameter_groups, rate_factor

MOST_BAD_STEPS = 10  # in a row
# Not cuDNN's, which builds its graph anew for each number of queries.
_ATTENTIONS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Trainer:
    def __init__(
        self, fabric: Fabric, model: DetectionModel, recipe: Recipe, steps_per_epoch: int
    ) -> None:
        self.fabric, self.recipe = fabric, recipe
        by_epochs = (recipe.epochs or sys.maxsize) * steps_per_epoch
        self.most_steps = self.total_steps = min(by_epochs, recipe.steps or by_epochs)
        self.steps = self.bad_steps = 0
        self.scaler = getattr(fabric.strategy.precision, "scaler", None)  # only fp16 has one

        self._criterion = [model.criterion_type.of(recipe)] if model.criterion_type else []
        self.model = model.to(fabric.device).train()
        self.average = MovingAverage(model, recipe)
        speed_up_training(model)
        self.average.model.to(memory_format=torch.channels_last)
        if fabric.world_size > 1 and fabric.device.type == "cuda":  # each has few images
            self.model = model = convert_sync_batchnorm(model)
        if recipe.freeze_early:
            freeze_early_layers(model)
        # Fabric can't clip the gradients of a fused optimizer that has a scaler. None lets torch
        # take its multi-tensor form on a GPU, where False would mean a loop over the tensors.
        self.fused = True if self.scaler is None else None
        optimizer = AdamWAndMuon(parameter_groups(model, recipe), fused=self.fused)
        self.forward, self.optimizer = fabric.setup(model, optimizer)
        # The buffers of each type, which one kernel can copy, and room for them before a step.
        kinds = {buffer.dtype for buffer in model.buffers()}
        by_kind = ([own for own in model.buffers() if own.dtype == kind] for kind in kinds)
        self._statistics = [(own, [buffer.clone() for buffer in own]) for own in by_kind]

    @property
    def lr(self) -> float:
        return self.optimizer.param_groups[0]["lr"]

    @property
    def finished(self) -> bool:
        return self.steps >= self.total_steps

    @property
    def known_steps(self) -> int | None:
        """The run's length, or None while only --minutes limits it and its pace is unknown."""
        return self.total_steps if self.total_steps < sys.maxsize else None

    def end_after(self, steps: int) -> None:
        """Move the schedule's end, but not past the last epoch."""
        self.total_steps = min(self.most_steps, self.steps + steps)

    def step(self, images: Tensor, objects: list[Objects]) -> dict[str, float] | None:
        """Learn from a batch. Returns its losses, or None if it was skipped."""
        # Seeded anew, so that no random state needs saving.
        torch.manual_seed(seed_from(self.recipe.seed, self.steps, self.fabric.global_rank))
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(self.steps, self.total_steps, self.recipe)
        self.steps += 1
        images = images.to(self.fabric.device, non_blocking=True)
        objects = [own.to(self.fabric.device, non_blocking=True) for own in objects]
        images = as_floats(images.contiguous(memory_format=torch.channels_last))
        for buffers, copies in self._statistics:
            torch._foreach_copy_(copies, buffers)

        with sdpa_kernel(_ATTENTIONS):
            losses = self.forward(images, objects, *self._criterion)
        parts = torch.stack(list(losses.values()))
        self.optimizer.zero_grad()
        self.fabric.backward(parts.sum())
        norm = self.fabric.clip_gradients(
            self.forward, self.optimizer, max_norm=self.recipe.clip_norm, error_if_nonfinite=False
        )
        assert norm is not None
        # Over all processes, so that they skip a step together or not at all.
        *values, length = self.fabric.all_reduce(torch.cat([parts.detach(), norm[None]])).tolist()  # type: ignore[union-attr]
        means = dict(zip(losses, values, strict=True))
        if not math.isfinite(sum(values) + length):
            self._skip(means)
            return None
        self.optimizer.step()
        self.average.update(self.model, self.total_steps)
        self.bad_steps = 0
        return means

    def _skip(self, losses: dict[str, float]) -> None:
        """Undo what the forward pass did to BatchNorm, and stop if this keeps happening."""
        for buffers, copies in self._statistics:
            torch._foreach_copy_(buffers, copies)
        broken = [f"the {name} loss" for name, value in losses.items() if not math.isfinite(value)]
        if self.scaler is not None:
            self.scaler.update()
            if not broken and self.scaler.get_scale() >= 1:
                return  # an overflow, by which the scaler finds its scale
        self.bad_steps += 1
        if self.bad_steps >= min(MOST_BAD_STEPS, self.total_steps):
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
            group["fused"] = self.fused  # the precision may have changed
        self.optimizer.load_state_dict(state["optimizer"])
        if self.scaler is not None and state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.steps, self.bad_steps = state["steps"], state["bad_steps"]
