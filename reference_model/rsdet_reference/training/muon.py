"""AdamW, with Muon for the groups that ask for it.

Muon (Jordan et al., 2024) makes each matrix's momentum nearly orthogonal, so that its weak
directions learn as fast as its strong ones. torch's own version takes no convolutions, and works
in bf16, which most CPUs emulate.
"""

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
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:  # loading a state of AdamW's needs a step
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                direction = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                size = _ADAMW_SIZE * max(direction.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.reshape(weight.shape), alpha=group["lr"] * size)
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            return super().step(closure)
        finally:
            self.param_groups = groups


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), x = _NEWTON_SCHULZ, matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
