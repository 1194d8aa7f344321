"""Dynamic Tanh, which ORSSO-DETR (section 3.2.5, equation 9) puts in place of LayerNorm."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.block import Device, Layer, Placement
from rsdet_blocks.checks import check_between, check_feature_map, check_int, check_last_axis


class _DynamicTanh(Layer):
    __jit_unused_properties__ = ["num_features"]  # noqa: RUF012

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
        self.alpha = nn.Parameter(torch.empty(1, **place))
        self.weight = nn.Parameter(torch.empty(num_features, **place))
        self.bias = nn.Parameter(torch.empty(num_features, **place))
        self.uses_kernel = False
        self.reset_parameters()

    @property
    def num_features(self) -> int:
        return self.weight.shape[0]

    def reset_parameters(self) -> None:
        nn.init.constant_(self.alpha, self.initial_alpha)
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    def squash(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.dyt(x, self.alpha, weight, bias, self.uses_kernel)

    def extra_repr(self) -> str:
        return f"{self.num_features}, alpha={self.initial_alpha}"


class DyT(_DynamicTanh):
    """Squash outliers as LayerNorm does, without computing statistics.

        out = γ·tanh(α·x) + β

    α is one learned number that starts at `alpha`. γ and β, named `weight` and `bias` as in
    LayerNorm, have an entry for each feature.

    Shapes: (..., num_features) to the same.

    >>> DyT(64)(torch.randn(2, 100, 64)).shape
    torch.Size([2, 100, 64])
    """

    # nn.TransformerEncoderLayer has a fast path that ignores its norm modules and computes
    # LayerNorm. It takes that path only if `norm1.eps == norm2.eps`, and NaN equals nothing.
    eps = math.nan

    def forward(self, x: Tensor) -> Tensor:
        return self.squash(x, self.weight, self.bias)

    def check_input(self, x: Tensor) -> None:
        check_last_axis(self, x, self.num_features)

    def __call__(self, x: Tensor) -> Any:
        if isinstance(x, Tensor) and x.is_nested and x.layout == torch.strided:
            # nn.TransformerEncoder packs padded batches this way, and they can't broadcast.
            return torch.nested.as_nested_tensor([self(row) for row in x.unbind()])
        return super().__call__(x)


class DyT2d(_DynamicTanh):
    """DyT over the channels of a feature map.

    Shapes: (B, num_features, H, W) to the same.

    >>> DyT2d(64)(torch.randn(2, 64, 10, 10)).shape
    torch.Size([2, 64, 10, 10])
    """

    def forward(self, x: Tensor) -> Tensor:
        return self.squash(x, self.weight[:, None, None], self.bias[:, None, None])

    def check_input(self, x: Tensor) -> None:
        check_feature_map(self, x, self.num_features)
