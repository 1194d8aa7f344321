"""Where a resampled map meets a map of the level that it has reached."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Join(nn.Module):
    __constants__ = ("exact",)
    exact = False  # whether the two maps are sure to have one size

    def fit(self, resampled: Tensor, x: Tensor) -> Tensor:
        return resampled if self.exact else fitted(resampled, x)


class Concatenate(Join):
    def forward(self, resampled: Tensor, x: Tensor) -> Tensor:
        return torch.cat([self.fit(resampled, x), x], dim=1)


class Add(Join):
    def forward(self, resampled: Tensor, x: Tensor) -> Tensor:
        return x + self.fit(resampled, x)  # the sum takes the layout of the first


class Elsewhere(nn.Identity):
    """Stands for a convolution whose work the layers before it have taken over."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.in_channels = self.out_channels = channels


@torch.fx.wrap
def fitted(resampled: Tensor, x: Tensor) -> Tensor:
    """Where a side of x was odd, the resampled map gains or loses its last line."""
    rows, columns = x.shape[2] - resampled.shape[2], x.shape[3] - resampled.shape[3]
    if not torch.jit.is_tracing():  # a trace must serve other sizes too
        if rows == 0 and columns == 0:
            return resampled
        if abs(rows) > 1 or abs(columns) > 1:
            raise ValueError(
                "the layer for eucb must double a map's sides, and that for dyconv halve them; "
                f"got {list(resampled.shape[2:])} beside {list(x.shape[2:])}"
            )
    return F.pad(resampled, (0, columns, 0, rows))
