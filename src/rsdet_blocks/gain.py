"""The factor that lets a new branch join a trained model without changing its output."""

import torch
from torch import Tensor, nn

from rsdet_blocks.block import Layer


class Gain(Layer):
    """A learned factor for each channel of a map, which starts at zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(channels))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight[:, None, None].to(x.dtype)
