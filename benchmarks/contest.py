"""Rivals that do the same work, and the least time that the hardware needs for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from report import missing_packages
from timing import race
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

Call = Callable[[], object]


@dataclass
class Contest:
    """The first call is the baseline. A target is a speed-up over it."""

    name: str
    calls: dict[str, Call]
    flops: float = 0
    bytes: float = 0
    targets: dict[str, float] = field(default_factory=dict)
    repeats: int = 21
    profiles: dict[str, Callable[[], dict[str, float]]] = field(default_factory=dict)  # not torch's
    in_a_row: int = 1  # calls in one timing on CUDA, so that the launches overlap the work
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass
class Bench:
    device: torch.device
    size: int
    left_out: set[str] = field(default_factory=set)

    @property
    def cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.cuda else torch.float32

    def has(self, *packages: str) -> bool:
        missing = missing_packages(*packages)
        self.left_out |= missing
        return not missing

    def random(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device, dtype=self.dtype)

    def placed(self, module: nn.Module) -> nn.Module:
        return module.to(self.device, self.dtype).eval()

    def limits(self) -> dict[str, float]:
        """The best rates of a matrix product, and of a copy that no cache can hold."""
        side = self.size * (12 if self.cuda else 2)
        matrix, source = self.random(side, side), self.random(self.size * self.size * 160)
        product, copy = torch.empty_like(matrix), torch.empty_like(source)
        calls = {
            "mm": lambda: torch.mm(matrix, matrix, out=product),
            "copy": lambda: copy.copy_(source),
        }
        ms = {name: timing["least_ms"] for name, timing in race(calls, 15, self.device).items()}
        return {
            "gflops": round(2 * side**3 / ms["mm"] / 1e6, 1),
            "gigabytes": round(2 * source.nbytes / ms["copy"] / 1e6, 1),
        }


def inference(module: Callable[[Tensor], object], x: Tensor) -> Call:
    return torch.no_grad()(lambda: module(x))


def training(module: nn.Module, x: Tensor) -> Call:
    """Forward, and backward to the input and the weights."""
    x = x.detach().requires_grad_()
    gradient = torch.randn_like(module(x))
    return lambda: torch.autograd.grad(module(x), [x, *module.parameters()], gradient)


def channels_last(x: Any) -> Any:
    return x.to(memory_format=torch.channels_last)


def flops_of(call: Call) -> int:
    """Those of convolutions and matrix products."""
    with FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()
