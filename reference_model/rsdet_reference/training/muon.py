"""AdamW, with Muon for the groups that ask for it.

Muon (Jordan et al., 2024) makes each matrix's momentum nearly orthogonal, so that its weak
directions learn as fast as its strong ones. torch's own version takes no convolutions, and always
works in bf16, which many CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from rsdet_reference.devices import has_native_bf16

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ADAMW_SIZE = 0.2  # about the root mean square of its updates, which lets the two share a schedule


class AdamWAndMuon(torch.optim.AdamW):
    def step(self, closure: Any = None) -> Any:
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            loss = super().step(closure)
        finally:
            self.param_groups = groups
        for group in groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if group.get("muon") and weights:
                self._muon(group, weights)
        return loss

    @torch.no_grad()
    def _muon(self, group: dict[str, Any], weights: list[Any]) -> None:
        momenta = [self._look_ahead(weight) for weight in weights]
        directions = orthogonalised(momenta, bf16=has_native_bf16(weights[0].device))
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


def orthogonalised(matrices: Sequence[Tensor], bf16: bool = False) -> list[Tensor]:
    """The same singular vectors, with singular values near 1.

    Each step of the iteration multiplies X by a polynomial of X Xᵀ.
    """
    wide = [x.T if len(x) > x.shape[1] else x for x in matrices]
    batches = defaultdict(list)
    for index, x in enumerate(wide):
        batches[x.shape if bf16 else len(x)].append(index)
    for alike in batches.values():
        results = (_in_bf16 if bf16 else _by_squares)([wide[index] for index in alike])
        for index, result in zip(alike, results, strict=True):
            wide[index] = result
    return [y.T if len(x) > x.shape[1] else y for x, y in zip(matrices, wide, strict=True)]


def _in_bf16(matrices: Sequence[Tensor]) -> Sequence[Tensor]:
    a, b, c = _NEWTON_SCHULZ
    x = torch.stack([*matrices])
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).bfloat16()
    for _ in range(5):
        grams = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(grams, grams, grams, beta=b, alpha=c), x, beta=a)
    return x.to(matrices[0].dtype).unbind()


def _by_squares(matrices: Sequence[Tensor]) -> Sequence[Tensor]:
    """Following only X Xᵀ costs less, and lets matrices of any length go in one batch.

    But each step magnifies its rounding errors twelvefold, which TF32 can't bear five times. So
    the square is worked out from X again after two steps.
    """
    for steps in (2, 3):
        factors = _factors(torch.stack([x @ x.T for x in matrices]), steps, scale=steps == 2)
        matrices = [factor @ x for factor, x in zip(factors, matrices, strict=True)]
    return matrices


def _factors(grams: Tensor, steps: int, scale: bool) -> Tensor:
    """What that many steps multiply each X by. With `scale`, they start from X over its norm."""
    a, b, c = _NEWTON_SCHULZ
    squared_norms = grams.diagonal(dim1=1, dim2=2).sum(dim=1)[:, None, None] + 1e-24
    grams = grams / squared_norms if scale else grams
    factors: list[Tensor] = []
    for _ in range(steps):
        if factors:
            grams = factors[-1] @ grams @ factors[-1]
        factors.append(torch.baddbmm(grams, grams, grams, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    product = reduce(torch.bmm, factors)
    return product / squared_norms.sqrt() if scale else product
