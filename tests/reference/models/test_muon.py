"""Muon's iteration, against the singular value decomposition."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rsdet_reference.training.muon import orthogonalised


class ProductsInTF32(TorchDispatchMode):
    """Rounds the two factors of each product to eleven binary digits."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.__name__.split(".")[0] in ("mm", "bmm", "baddbmm"):
            parts = map(torch.frexp, args[-2:])
            args = *args[:-2], *(torch.ldexp((m * 2**11).round(), e - 11) for m, e in parts)
        return operator(*args, **kwargs or {})


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_strong_directions_come_near_one_and_none_far_above(precision):
    """Momenta have a few strong directions, and many that lie below the rounding errors."""
    left, right = (torch.linalg.qr(torch.randn(side, 64)).Q for side in (64, 200))
    steep, flat = (left * ratio ** torch.arange(64.0) @ right.T for ratio in (0.5, 0.97))
    with ProductsInTF32() if precision == "tf32" else nullcontext():
        results = orthogonalised([steep, flat.T, 0 * flat], bf16=precision == "bf16")
    for result, strong in ((results[0], 6), (results[1].T, 64)):
        assert torch.linalg.matrix_norm(result, 2) < 1.3
        assert (left.T @ result @ right).diagonal()[:strong].min() > 0.6
    assert not results[2].any()
