"""What the layers share that stand in for LayerNorm with a curve: γ·curve(α·x) + β."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks.block import Device, Layer, Placement
from rsdet_blocks.checks import check_between, check_feature_map, check_int, check_last_axis


class Squash(Layer):
    __jit_unused_properties__ = ["num_features"]  # noqa: RUF012
    job = "norms"
    scalars: tuple[str, ...] = ("alpha",)  # the learned numbers; all others start at zero
    alpha: nn.Parameter

    def __init__(
        self,
        num_features: int,
        *,
        alpha: float = 0.5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_int("num_features", num_features)
        self.initial_alpha = check_between("alpha", alpha, 0, math.inf)

        place = Placement(device=device, dtype=dtype)
        for name in self.scalars:
            self.register_parameter(name, nn.Parameter(torch.empty(1, **place)))
        self.weight = nn.Parameter(torch.empty(num_features, **place))
        self.bias = nn.Parameter(torch.empty(num_features, **place))
        self.reset_parameters()

    @property
    def num_features(self) -> int:
        return self.weight.shape[0]

    def reset_parameters(self) -> None:
        for name in self.scalars:
            nn.init.constant_(getattr(self, name), self.initial_alpha if name == "alpha" else 0)
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def squash(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"{self.num_features}, alpha={self.initial_alpha}"


class OnLastAxis(Squash):
    # nn.TransformerEncoderLayer has a fast path that ignores its norm modules and computes
    # LayerNorm. It takes that path only if `norm1.eps == norm2.eps`, and NaN equals nothing.
    eps = math.nan

    def forward(self, x: Tensor) -> Tensor:
        return self.squash(x, self.weight, self.bias)

    def check_input(self, x: Tensor) -> None:
        check_last_axis(self, x, self.weight.shape[0])

    def __call__(self, x: Tensor) -> Any:
        if isinstance(x, Tensor) and x.is_nested and x.layout == torch.strided:
            # nn.TransformerEncoder packs padded batches this way, and they can't broadcast.
            return torch.nested.as_nested_tensor([self(row) for row in x.unbind()])
        return super().__call__(x)


class OnChannels(Squash):
    def forward(self, x: Tensor) -> Tensor:
        return self.squash(x, self.weight.view(-1, 1, 1), self.bias.view(-1, 1, 1))

    def check_input(self, x: Tensor) -> None:
        check_feature_map(self, x, self.num_features)
