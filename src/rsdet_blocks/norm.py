"""The `norm` option that the blocks share."""

import math
from collections.abc import Callable
from typing import Literal

from torch import nn

from rsdet_blocks.checks import check_builds

Norm = Literal["batch", "group"] | Callable[[int], nn.Module] | None


def make_norm(norm: Norm, channels: int, eps: float = 1e-5, momentum: float = 0.1) -> nn.Module:
    """Build a new layer from a name, a callable that takes the channels, or None.

    "group" has up to 32 groups, each of at least eight channels where there are that many.
    """
    if norm is None:
        return nn.Identity()
    if norm == "batch":
        return nn.BatchNorm2d(channels, eps, momentum)
    if norm == "group":
        return nn.GroupNorm(1 if channels % 8 else math.gcd(channels // 8, 32), channels, eps)
    return check_builds("norm", norm, [channels], "'batch', 'group', None")
