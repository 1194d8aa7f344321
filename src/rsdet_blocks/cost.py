"""Parameters and arithmetic of a module. Needs fvcore: `pip install ".[bench]"`."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.modes import observing

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # used by a loss of fvcore's
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import get_shape


@dataclass(frozen=True)
class Cost:
    """What one forward pass over the given input costs.

    Attributes:
        parameters: The number of learned values.
        macs: Multiply-adds. Many counters print this figure as "FLOPs".
        uncounted: How often each operator that adds nothing to `macs` was called.
        parts: The cost of each direct child.
    """

    parameters: int
    macs: int
    uncounted: dict[str, int] = field(repr=False)
    parts: dict[str, "Cost"] = field(default_factory=dict, repr=False)

    @property
    def flops(self) -> int:
        """Floating-point operations, at two for each multiply-add."""
        return 2 * self.macs


def count(module: nn.Module, *inputs: Tensor) -> Cost:
    """Count what `module(*inputs)` costs in eval mode, leaving the module as it was.

    Convolutions, matrix products, attention, norms and resampling count, by fvcore's rules.
    Element-wise operators don't, and are listed in `uncounted`.

    >>> count(nn.Linear(10, 20), torch.zeros(3, 10))
    Cost(parameters=220, macs=600)
    """
    analysis = FlopCountAnalysis(module, inputs)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    analysis.set_op_handle("aten::scaled_dot_product_attention", _attention_macs)
    analysis.set_op_handle("aten::matmul", _matmul_macs)  # fvcore's misses broadcast axes
    analysis.set_op_handle("aten::baddbmm", lambda ins, outs: _matmul_macs(ins[1:], outs))
    with observing(module), warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)  # the trace is never replayed
        warnings.filterwarnings("ignore", ".*torch.jit.*deprecated")
        macs = analysis.by_module()

    def cost_of(name: str, part: nn.Module, parts: dict[str, Cost]) -> Cost:
        parameters = sum(parameter.numel() for parameter in part.parameters())
        return Cost(parameters, int(macs[name]), dict(analysis.unsupported_ops(name)), parts)

    children = {name: cost_of(name, child, {}) for name, child in module.named_children()}
    return cost_of("", module, children)


def _matmul_macs(inputs: list[Any], outputs: list[Any]) -> int:
    return math.prod(_shape(outputs[0])) * _shape(inputs[0])[-1]


def _attention_macs(inputs: list[Any], outputs: list[Any]) -> int:
    query, key, value = map(_shape, inputs[:3])
    pairs = math.prod(_shape(outputs[0])[:-1]) * key[-2]
    return pairs * (query[-1] + value[-1])


def _shape(value: Any) -> list[int]:
    return get_shape(value) or []
