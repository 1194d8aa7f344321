"""Derf, from "Stronger Normalization-Free Transformers" (Chen et al., arXiv 2512.10938)."""

from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.squash import OnChannels, OnLastAxis, Squash


class _DynamicErf(Squash):
    scalars = ("alpha", "shift")
    shift: nn.Parameter

    def squash(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.derf(x, self.alpha, self.shift, weight, bias)


class Derf(_DynamicErf, OnLastAxis):
    """Squash outliers as DyT does, with a curve that can also move sideways.

        out = γ·erf(α·x + s) + β

    α and s, named `alpha` and `shift`, are learned numbers that start at `alpha` and 0. γ and β,
    named `weight` and `bias` as in LayerNorm, have an entry for each feature.

    Shapes: (..., num_features) to the same.

    >>> import torch
    >>> Derf(64)(torch.randn(2, 100, 64)).shape
    torch.Size([2, 100, 64])
    """


class Derf2d(_DynamicErf, OnChannels):
    """Derf over the channels of a feature map.

    Shapes: (B, num_features, H, W) to the same.

    >>> import torch
    >>> Derf2d(64)(torch.randn(2, 64, 10, 10)).shape
    torch.Size([2, 64, 10, 10])
    """
