"""Dynamic Tanh, which ORSSO-DETR (section 3.2.5, equation 9) puts in place of LayerNorm."""

import torch
from torch import Tensor

from rsdet_blocks import functional
from rsdet_blocks.block import Device
from rsdet_blocks.squash import OnChannels, OnLastAxis, Squash


class _DynamicTanh(Squash):
    def __init__(
        self,
        num_features: int,
        *,
        alpha: float = 0.5,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_features, alpha=alpha, device=device, dtype=dtype)
        self.uses_kernel = False

    def squash(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.dyt(x, self.alpha, weight, bias, self.uses_kernel)


class DyT(_DynamicTanh, OnLastAxis):
    """Squash outliers as LayerNorm does, without computing statistics.

        out = γ·tanh(α·x) + β

    α is one learned number that starts at `alpha`. γ and β, named `weight` and `bias` as in
    LayerNorm, have an entry for each feature.

    Shapes: (..., num_features) to the same.

    >>> DyT(64)(torch.randn(2, 100, 64)).shape
    torch.Size([2, 100, 64])
    """


class DyT2d(_DynamicTanh, OnChannels):
    """DyT over the channels of a feature map.

    Shapes: (B, num_features, H, W) to the same.

    >>> DyT2d(64)(torch.randn(2, 64, 10, 10)).shape
    torch.Size([2, 64, 10, 10])
    """
