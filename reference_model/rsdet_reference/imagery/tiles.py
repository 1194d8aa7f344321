"""Cutting a scene into overlapping tiles."""

from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.imagery.scene import Shape, Window

Grid = list[list[Window]]

PIECE = 1024  # the side of what is read at once


def check_overlap(tile: int, overlap: int) -> None:
    if not 0 <= overlap < tile:
        raise InputError(f"overlap must be from 0 to less than the tile ({tile}), got {overlap}")


def tile_grid(height: int, width: int, tile: int | Shape, overlap: int | None = None) -> Grid:
    """Rows of equal tiles, which by default share a fifth of their side with each neighbour.

    The last on each axis moves back to end with the scene.
    """

    def starts(length: int, side: int) -> list[int]:
        require_at_least(1, tile=side)
        check_overlap(side, shared := side // 5 if overlap is None else overlap)
        return [*range(0, length - side, side - shared), max(0, length - side)]

    high, wide = tile if isinstance(tile, tuple) else (tile, tile)
    lefts, sides = starts(width, wide), (min(wide, width), min(high, height))
    return [[Window(left, top, *sides) for left in lefts] for top in starts(height, high)]


def pieces_of(shape: Shape, side: int | Shape = PIECE) -> list[Window]:
    """For reading all of a scene in little memory."""
    return [window for row in tile_grid(*shape, side, 0) for window in row]
