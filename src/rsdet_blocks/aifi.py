"""AIFI: one transformer layer over the coarsest feature map."""

import torch
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks.dyt import DyT
from rsdet_blocks.transformer import MLP, SelfAttention


class AIFI(nn.Module):
    def __init__(self, width: int, heads: int, feedforward: int, *, dyt: bool) -> None:
        super().__init__()
        norm = DyT if dyt else nn.LayerNorm
        self.attention = SelfAttention(width, heads)
        self.attention_norm = norm(width)
        self.feedforward = MLP(width, feedforward, width, activation=nn.GELU)
        self.feedforward_norm = norm(width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = rearrange(x, "b c h w -> b (h w) c")
        tokens = self.attention_norm(tokens + self.attention(tokens, sine_positions(x)))
        tokens = self.feedforward_norm(tokens + self.feedforward(tokens))
        return rearrange(tokens, "b (h w) c -> b c h w", h=x.shape[2])


def sine_positions(x: Tensor) -> Tensor:
    """(H·W, C) codes for a map's cells: sines and cosines of the row, then of the column."""
    _, channels, height, width = x.shape
    steps = torch.arange((channels + 3) // 4, device=x.device)
    frequencies = torch.pow(10_000, -4 * steps / channels)
    cells = torch.arange(height * width, device=x.device)[:, None]
    rows, columns = cells // width * frequencies, cells % width * frequencies
    codes = torch.cat([rows.sin(), rows.cos(), columns.sin(), columns.cos()], dim=1)
    return codes[:, :channels].to(x.dtype)
