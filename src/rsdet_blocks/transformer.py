"""The parts of a transformer layer, as RT-DETR has them."""

from collections.abc import Sequence
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn


class SelfAttention(nn.Module):
    """Multi-head attention in which positions reach the queries and keys, but not the values."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (xavier_linear(width, width) for _ in range(4))

    def reset_parameters(self) -> None:
        for layer in (self.query, self.key, self.value, self.out):
            restart_xavier(layer)

    def forward(self, x: Tensor, position: Tensor, visible: Tensor | None = None) -> Tensor:
        placed = x + position
        query, key = self.by_head(self.query(placed)), self.by_head(self.key(placed))
        attended = F.scaled_dot_product_attention(query, key, self.by_head(self.value(x)), visible)
        return self.out(attended.transpose(1, 2).flatten(2))

    def by_head(self, tokens: Tensor) -> Tensor:
        """(B, N, heads·D) to (B, heads, N, D)."""
        batch, count, width = tokens.shape
        return tokens.reshape(batch, count, self.heads, width // self.heads).transpose(1, 2)


class MLP(nn.Module):
    """Linear layers through the given widths, with an activation between each two."""

    def __init__(self, *widths: int, activation: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))
        self.act = activation()

    def forward(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = layer(x if depth == 0 else self.act(x))
        return x


def xavier_linear(in_features: int, out_features: int) -> nn.Linear:
    """A Linear that starts as those of RT-DETR's attention do."""
    return restart_xavier(nn.Linear(in_features, out_features))


def restart_xavier(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def project_levels(layer: nn.Module, maps: Sequence[Tensor]) -> list[Tensor]:
    """Apply a Linear to every cell of every map or, given a list, each map's own convolution."""
    if isinstance(layer, nn.ModuleList):
        return [conv(x) for conv, x in zip(layer, maps, strict=True)]
    return [layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2) for x in maps]
