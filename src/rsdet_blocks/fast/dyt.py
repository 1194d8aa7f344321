"""DyT through the sigmoid, which a CPU computes faster than tanh."""

import torch
from torch import Tensor

from rsdet_blocks.checks import in_a_graph
from rsdet_blocks.dyt import DyT, DyT2d, _DynamicTanh


class _BySigmoid(_DynamicTanh):
    def squash(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript must see this alone)
            if not in_a_graph(x) and x.is_cpu and x.dtype == weight.dtype == torch.float32:
                # tanh(z) = 2σ(2z) − 1, in which 16 bits would cancel.
                return torch.addcmul(bias - weight, (x * (2 * self.alpha)).sigmoid_(), 2 * weight)
        return torch.addcmul(bias, (self.alpha * x).tanh_(), weight)


class FastDyT(_BySigmoid, DyT):
    pass


class FastDyT2d(_BySigmoid, DyT2d):
    pass
