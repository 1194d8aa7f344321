"""Fitting each DyT of a model to the outputs of the norm that it replaces."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.dyt import DyT, DyT2d
from rsdet_blocks.modes import Example, run_example

AnyDyT = DyT | DyT2d

_MOST_TOKENS = 2048  # kept for each layer
_PRIOR_TOKENS = 4  # how many tokens the old γ counts for, so that a few can't lead the fit astray


def record_outputs(
    model: nn.Module, example: Example, swaps: Mapping[nn.Module, AnyDyT]
) -> dict[AnyDyT, Tensor]:
    """What each norm gives on the example, for the DyT that will replace it."""
    outputs: dict[AnyDyT, Tensor] = {}

    def record(norm: nn.Module, _: Any, y: Tensor) -> None:
        outputs.setdefault(swaps[norm], _tokens(swaps[norm], y))  # the first call, if several

    run_example(model, example, lambda norm: norm.register_forward_hook(record), swaps)
    if not all(y.isfinite().all() for y in outputs.values()):
        raise ValueError("example must give finite activations in the model")
    return outputs


def fit_dyts(model: nn.Module, example: Example, targets: Mapping[AnyDyT, Tensor]) -> None:
    """Fit in the order of use, so that each DyT can make up for the errors of those before it."""
    pending = dict(targets)

    def fit(dyt: AnyDyT, inputs: tuple[Tensor]) -> None:
        x, target = _tokens(dyt, inputs[0]), pending.pop(dyt, None)
        if target is not None and target.shape == x.shape:
            _fit(dyt, x, target)

    run_example(model, example, lambda dyt: dyt.register_forward_pre_hook(fit), targets)


def _tokens(dyt: AnyDyT, x: Tensor) -> Tensor:
    """A copy of some of the tokens, as rows. Equal shapes give the same choice."""
    rows = (x.movedim(1, -1) if isinstance(dyt, DyT2d) else x).reshape(-1, dyt.num_features)
    chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0), device="cpu")
    return rows[chosen[:_MOST_TOKENS]].float()


def _fit(dyt: AnyDyT, x: Tensor, target: Tensor) -> None:
    """Search for α; for each α, least squares give γ."""
    wanted, old_gamma = target - dyt.bias.float(), dyt.weight.float()
    spread = x.square().mean(dim=1).median().sqrt()
    if not spread > 0:
        return

    def solve(alpha: Tensor) -> tuple[float, Tensor, Tensor]:
        squashed = torch.tanh(alpha * x)
        energy, overlap = squashed.square().sum(0), (squashed * wanted).sum(0)
        scale = (overlap * old_gamma).sum() / (energy * old_gamma**2).sum().clamp(min=1e-12)
        trust = _PRIOR_TOKENS * energy.mean() / len(x)
        gamma = (overlap + trust * scale * old_gamma) / (energy + trust)
        return (squashed * gamma - wanted).square().sum().item(), alpha, gamma

    # From nearly linear to nearly a sign function, on a typical token.
    alphas = torch.logspace(-1.5, 0.5, 17, device=x.device) / spread
    _, alpha, gamma = min(map(solve, alphas), key=lambda solution: solution[0])
    dyt.alpha.copy_(alpha)
    dyt.weight.copy_(gamma)
