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

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ADAMW_SIZE = 0.2  # about the root mean square of its updates, which lets the two share a schedule


class AdamWAndMuon(torch.optim.AdamW):
    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        for group in (group for group in groups if group.get("muon")):
            weights = [weight for weight in group["params"] if weight.grad is not None]
            directions = orthogonalised([self._look_ahead(weight) for weight in weights])
            for weight, direction in zip(weights, directions, strict=True):
                size = _ADAMW_SIZE * max(direction.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                rows = weight.movedim(1, -1)
                rows.sub_(direction.reshape(rows.shape), alpha=group["lr"] * size)
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            return super().step(closure)
        finally:
            self.param_groups = groups

    def _look_ahead(self, weight: Any) -> Tensor:
        """Nesterov's momentum as a matrix, with its columns in channels-last order."""
        if not (state := self.state[weight]):  # loading a state of AdamW's needs a step
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        return weight.grad.lerp(momentum, _MOMENTUM).movedim(1, -1).flatten(1)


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
