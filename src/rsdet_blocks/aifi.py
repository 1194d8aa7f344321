"""AIFI: one transformer layer over the coarsest feature map."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rsdet_blocks.block import Block, Device
from rsdet_blocks.checks import check_divides, check_int
from rsdet_blocks.transformer import MLP, SelfAttention


class AIFI(Block):
    """RT-DETR's attention within one map, whose cells are the tokens (arXiv 2304.08069).

        t   = norm(x + attention(x, sine codes of the cells' places))
        out = norm(t + MLP(t))

    `heads` defaults to gcd(in_channels, 8), and `feedforward` to 4·in_channels. `norm` builds a
    layer for tokens from the width, as `DyT` does. The work grows with the square of the map.

    Shapes: (B, in_channels, H, W) to the same, in the channels-last layout.

    >>> AIFI(32)(torch.randn(2, 32, 5, 7)).shape
    torch.Size([2, 32, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        heads: int | None = None,
        feedforward: int | None = None,
        *,
        norm: Callable[[int], nn.Module] = nn.LayerNorm,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        width = check_int("in_channels", in_channels)
        heads = check_divides(
            "heads", math.gcd(width, 8) if heads is None else heads, channels=width
        )
        feedforward = 4 * width if feedforward is None else check_int("feedforward", feedforward)
        self.attention = SelfAttention(width, heads)
        self.attention_norm = norm(width)
        self.feedforward = MLP(width, feedforward, width, activation=nn.GELU)
        self.feedforward_norm = norm(width)
        self.to(device=device, dtype=dtype)

    @property
    def in_channels(self) -> int:
        return self.attention.query.in_features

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
