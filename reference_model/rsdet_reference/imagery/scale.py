"""The one rule by which objects reach a model at the size that it was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rsdet_reference.errors import InputError
from rsdet_reference.geo.place import SAME_SIZE, Place
from rsdet_reference.imagery.scene import Shape

_MOST_ZOOM = 16  # beyond it a tile is a few pixels, or more than can be decoded


@dataclass(frozen=True)
class Scale:
    """An image of a size that training knew is resized whole. Any other is tiled or padded.

    Sides are in training's pixels. An image that states no pixel size is taken to have those.
    """

    tile: int  # the side of what one input shows
    # The short and long sides between which an image is resized whole. By default none is.
    least: Sequence[float] = (0, 0)
    most: Sequence[float] = (0, 0)
    pixel_size: Sequence[float] | None = None  # metres, down and across

    def resized(self, size: int, other: int) -> "Scale":
        """For inputs of another side. Tiles grow with it, so that objects keep their scale."""
        return replace(self, tile=max(1, round(self.tile * other / size)))

    def zoom(self, place: Place | None) -> tuple[float, float]:
        """How many of training's pixels one of an image's pixels spans, down and across."""
        if not (self.pixel_size and place and place.pixel_size):
            return 1, 1
        down, across = (a / b for a, b in zip(place.pixel_size, self.pixel_size, strict=True))
        return (1, 1) if max(abs(down - 1), abs(across - 1)) < SAME_SIZE else (down, across)

    def resampled(self, shape: Shape, place: Place | None) -> Shape:
        """An image's height and width in training's pixels."""
        down, across = self.zoom(place)
        return max(1, round(shape[0] * down)), max(1, round(shape[1] * across))

    def tile_for(self, shape: Shape, place: Place | None, name: object) -> Shape | None:
        """A tile's height and width in an image's own pixels, or None if it is resized whole."""
        sides = zip(self.least, sorted(self.resampled(shape, place)), self.most, strict=True)
        if all(least <= side <= most for least, side, most in sides):
            return None
        down, across = self.zoom(place)
        if not all(1 / _MOST_ZOOM <= zoom <= _MOST_ZOOM for zoom in (down, across)):
            assert self.pixel_size
            raise InputError(
                f"{name} has pixels of {across * self.pixel_size[1]:.3g} m and the model works at "
                f"{self.pixel_size[1]:.3g} m, more than {_MOST_ZOOM} times apart. Resample it or, "
                "if its georeferencing is wrong, pass --tile 0"
            )
        return round(self.tile / down), round(self.tile / across)
