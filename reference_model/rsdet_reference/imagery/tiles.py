"""Cutting a scene into overlapping tiles."""

from dataclasses import dataclass

from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.imagery.scene import Window


@dataclass(frozen=True)
class Tiling:
    """How a model meets a large scene, so that objects have the size that it was trained on."""

    tile: int  # the side, in a scene's pixels, of what one input shows
    whole_up_to: int  # an image with no longer side is resized whole; 0 after training on tiles


def default_overlap(tile: int) -> int:
    return tile // 5


def check_overlap(tile: int, overlap: int) -> None:
    if not 0 <= overlap < tile:
        raise InputError(f"overlap must be from 0 to less than the tile ({tile}), got {overlap}")


def tile_grid(height: int, width: int, tile: int, overlap: int) -> list[list[Window]]:
    """Rows of equal tiles. The last on each axis moves back to end with the scene."""
    require_at_least(1, tile=tile)
    check_overlap(tile, overlap)

    def starts(length: int) -> list[int]:
        return [*range(0, length - tile, tile - overlap), max(0, length - tile)]

    sides = min(tile, width), min(tile, height)
    return [[Window(left, top, *sides) for left in starts(width)] for top in starts(height)]
