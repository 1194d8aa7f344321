"""CARAFE's weighted sums, without copying the map once for each cell of the kernel.

The map is cut into tiles. A tile's output pixels are one matrix product of the cells in and around
it, with a matrix that holds their kernels as a band, and zeros elsewhere.
"""

from contextlib import nullcontext
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.functional.dispatch import counted, eager, is_channels_last
from rsdet_blocks.functional.patches import patches

_TILE = 4  # cells on a side; a larger one copies fewer cells twice, and multiplies more zeros


def carafe(x: Tensor, weights: Tensor, size: int, scale: int) -> Tensor:
    """Each pixel of a map `scale` times as fine, as a weighted sum of the cells around its source.

    `weights` is (B, size², scale·H, scale·W), with the size × size cells in rows. In eager mode the
    backward pass keeps only the two arguments.
    """
    if not torch.jit.is_scripting():
        if eager(x) and not counted():
            return _ByTiles.apply(x, weights.to(x.dtype), size, scale)
    batch, channels, height, width = x.shape
    cells = patches(x, [size] * 2, [1, 1], [size // 2] * 2, [1, 1]).permute(0, 3, 4, 1, 2)
    kernels = weights.to(x.dtype).reshape(batch, size * size, height, scale, width, scale)
    y = torch.matmul(cells, kernels.permute(0, 2, 4, 1, 3, 5).flatten(4))
    y = y.reshape(batch, height, width, channels, scale, scale)
    return y.permute(0, 3, 1, 4, 2, 5).reshape(batch, channels, scale * height, scale * width)


class _ByTiles(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, size: int, scale: int) -> Tensor:
        ctx.save_for_backward(x, weights)
        ctx.tiles = tiles = _Tiles(x, size, scale)
        with torch.autocast(x.device.type, enabled=False) if not x.is_meta else nullcontext():
            y = tiles.band(weights).bmm(tiles.cells(x))
        return tiles.joined(y, is_channels_last(x))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights), tiles = ctx.saved_tensors, ctx.tiles
        dy = tiles.cut(dy).flatten(3, 6).flatten(0, 2)
        d_band = dy.bmm(tiles.cells(x).mT).to(x.dtype)
        d_cells = tiles.band(weights).mT.bmm(dy).to(x.dtype)
        return tiles.summed(d_cells), tiles.joined(tiles.kernels(d_band), False), None, None


class _Tiles:
    """The layouts between maps and the factors of the products."""

    def __init__(self, x: Tensor, size: int, scale: int) -> None:
        self.batch, _, self.height, self.width = x.shape
        self.down, self.across = -(-self.height // _TILE), -(-self.width // _TILE)
        self.size, self.scale, self.reach = size, scale, _TILE + size - 1
        self.count = self.batch * self.down * self.across
        self.padded = self.batch, self.down * _TILE + size - 1, self.across * _TILE + size - 1

    def _inside(self, padded: Tensor) -> Tensor:
        edge = self.size // 2
        return padded[:, edge : edge + self.height, edge : edge + self.width].permute(0, 3, 1, 2)

    def _windows(self, padded: Tensor) -> Tensor:
        return padded.unfold(1, self.reach, _TILE).unfold(2, self.reach, _TILE).movedim(3, -1)

    def cells(self, x: Tensor) -> Tensor:
        """(tiles, reach², C)."""
        padded = x.new_zeros(*self.padded, x.shape[1])
        self._inside(padded).copy_(x)
        return self._windows(padded).reshape(self.count, self.reach**2, x.shape[1])

    def summed(self, cells: Tensor) -> Tensor:
        """The transpose of `cells`. Windows overlap, so they are added a tile's worth at a time."""
        padded = cells.new_zeros(*self.padded, cells.shape[2])
        windows = self._windows(padded)
        cells = cells.view(windows.shape)
        for row, column in product(range(0, self.reach, _TILE), repeat=2):
            part = ..., slice(row, row + _TILE), slice(column, column + _TILE), slice(None)
            windows[part].add_(cells[part])
        return self._inside(padded)

    def band(self, weights: Tensor) -> Tensor:
        """(tiles, a tile's output pixels, reach²)."""
        band = weights.new_zeros(self.count, (_TILE * self.scale) ** 2, self.reach**2)
        self.kernels(band).copy_(self.cut(weights).unflatten(-1, (self.size, self.size)))
        return band

    def kernels(self, band: Tensor) -> Tensor:
        """A view of the band: as `cut`, with each pixel's size × size weights last."""
        pixels = self.batch, self.down, self.across, _TILE, self.scale, _TILE, self.scale
        strides = list(band.view(*pixels, self.reach, self.reach).stride())
        strides[3] += self.reach  # the kernels of the next row of cells start a row further down
        strides[5] += 1
        return band.as_strided((*pixels, self.size, self.size), strides)

    def cut(self, fine: Tensor) -> Tensor:
        """A fine map as (B, down, across, tile, scale, tile, scale, C)."""
        below = self.scale * (self.down * _TILE - self.height)
        right = self.scale * (self.across * _TILE - self.width)
        fine = F.pad(fine, (0, right, 0, below)) if below or right else fine
        fine = fine.unflatten(3, (-1, _TILE, self.scale)).unflatten(2, (-1, _TILE, self.scale))
        return fine.permute(0, 2, 5, 3, 4, 6, 7, 1)

    def joined(self, tiles: Tensor, channels_last: bool) -> Tensor:
        """The inverse of `cut`."""
        side, channels = _TILE * self.scale, tiles.shape[-1] if tiles.ndim == 3 else self.size**2
        layout = torch.channels_last if channels_last else torch.contiguous_format
        tiles = tiles.reshape(self.batch, self.down, self.across, side, side, channels)
        shape = self.batch, channels, self.down * side, self.across * side
        fine = torch.empty(shape, dtype=tiles.dtype, device=tiles.device, memory_format=layout)
        by_tile = fine.unflatten(3, (-1, side)).unflatten(2, (-1, side))
        by_tile.copy_(tiles.permute(0, 5, 1, 3, 2, 4))
        rows, columns = self.scale * self.height, self.scale * self.width
        if fine.shape[2:] == (rows, columns):
            return fine  # and no view of it, which autograd would not let a later layer overwrite
        return fine[:, :, :rows, :columns].clone(memory_format=layout)
