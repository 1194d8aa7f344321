"""AdamW, with Muon for the groups that ask for it.

Muon (Jordan et al., 2024) makes each matrix's momentum nearly orthogonal, so that its weak
directions learn as fast as its strong ones. torch's own version takes no convolutions, and works
in bf16, which most CPUs emulate.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ADAMW_SIZE = 0.2  # about the root mean square of its updates, which lets the two share a schedule


class AdamWAndMuon(torch.optim.AdamW):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            (self._muon if group.get("muon") else self._adamw)(group, weights)
        return loss

    def _adamw(self, group: dict[str, Any], weights: list[Any]) -> None:
        for weight in (weight for weight in weights if not self.state[weight]):
            self.state[weight].update(
                step=torch.zeros((), device=weight.device if group["fused"] else None),
                exp_avg=torch.zeros_like(weight),
                exp_avg_sq=torch.zeros_like(weight),
            )
        states = [self.state[weight] for weight in weights]
        # On a CPU the fused kernel copies what isn't contiguous, as channels-last weights aren't.
        adamw(
            [_channels_last(weight) for weight in weights],
            [_channels_last(weight.grad) for weight in weights],
            [_channels_last(state["exp_avg"]) for state in states],
            [_channels_last(state["exp_avg_sq"]) for state in states],
            [],
            [state["step"] for state in states],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{k: group[k] for k in ("lr", "weight_decay", "eps", "fused", "amsgrad", "maximize")},
        )

    def _muon(self, group: dict[str, Any], weights: list[Any]) -> None:
        directions = orthogonalised([self._look_ahead(weight) for weight in weights])
        for weight, direction in zip(weights, directions, strict=True):
            size = _ADAMW_SIZE * max(direction.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            rows = _channels_last(weight)
            rows.sub_(direction.reshape(rows.shape), alpha=group["lr"] * size)

    def _look_ahead(self, weight: Any) -> Tensor:
        """Nesterov's momentum as a matrix, with its columns in channels-last order."""
        if not (state := self.state[weight]):  # loading a state of AdamW's needs a step
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return _channels_last(weight.grad.lerp(momentum, _MOMENTUM)).flatten(1)


def _channels_last(weight: Tensor) -> Tensor:
    """A view of a kernel with its axes in the order that they have in memory."""
    return weight.movedim(1, -1) if weight.ndim == 4 else weight


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """The same singular vectors, with singular values near 1.

    Each step of the iteration multiplies X by a polynomial of X Xᵀ. Following only that small
    square costs less, and lets all matrices with the same shorter side go in one batch.
    """
    wide = [x.T if len(x) > x.shape[1] else x for x in matrices]
    for side in {len(x) for x in wide}:
        alike = [index for index, x in enumerate(wide) if len(x) == side]
        factors = _inverse_roots(torch.stack([wide[index] @ wide[index].T for index in alike]))
        for index, factor in zip(alike, factors, strict=True):
            wide[index] = factor @ wide[index]
    return [y.T if len(x) > x.shape[1] else y for x, y in zip(matrices, wide, strict=True)]


def _inverse_roots(grams: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-24
    grams = grams / squared_norms
    factors: list[Tensor] = []
    for _ in range(5):
        if factors:
            grams = factors[-1] @ grams @ factors[-1]
        factors.append(torch.baddbmm(grams, grams, grams, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.bmm, factors) / squared_norms.sqrt()
