"""AIFI: one transformer layer over the coarsest feature map."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rsdet_blocks.transformer import MLP, SelfAttention


class AIFI(nn.Module):
    def __init__(
        self, width: int, heads: int, feedforward: int, norm: Callable[[], nn.Module]
    ) -> None:
        super().__init__()
        self.attention = SelfAttention(width, heads)
        self.attention_norm = norm()
        self.feedforward = MLP(width, feedforward, width, activation=nn.GELU)
        self.feedforward_norm = norm()

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(2).transpose(1, 2)
        tokens = self.attention_norm(tokens + self.attention(tokens, sine_positions(x)))
        tokens = self.feedforward_norm(tokens + self.feedforward(tokens))
        return tokens.reshape(x.shape[0], x.shape[2], x.shape[3], x.shape[1]).permute(0, 3, 1, 2)


@torch.fx.wrap
def sine_positions(x: Tensor) -> Tensor:
    """(H·W, C) codes for a map's cells: sines and cosines of the row, then of the column."""
    _, channels, height, width = x.shape
    steps = torch.arange((channels + 3) // 4, device=x.device)
    frequencies = torch.pow(10_000, -4 * steps / channels)
    cells = torch.arange(height * width, device=x.device)[:, None]
    rows, columns = cells // width * frequencies, cells % width * frequencies
    codes = torch.cat([rows.sin(), rows.cos(), columns.sin(), columns.cos()], dim=1)
    return codes[:, :channels].to(x.dtype)
