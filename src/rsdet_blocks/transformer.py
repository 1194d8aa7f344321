"""The parts of a transformer layer, as RT-DETR has them."""

from itertools import pairwise

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn


class SelfAttention(nn.Module):
    """Multi-head attention in which positions reach the queries and keys, but not the values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (xavier_linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, position: Tensor, visible: Tensor | None = None) -> Tensor:
        placed = x + position
        query, key, value = (
            rearrange(tokens, "b n (h d) -> b h n d", h=self.heads)
            for tokens in (self.query(placed), self.key(placed), self.value(x))
        )
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        return self.out(rearrange(attended, "b h n d -> b n (h d)"))


class MLP(nn.Module):
    """Linear layers through the given widths, with an activation between each two."""

    def __init__(self, *widths: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.act = activation()

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.layers
        x = first(x)
        for layer in others:
            x = layer(self.act(x))
        return x


def xavier_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
