"""Which of a scene's bands a model reads, and how their values are scaled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.errors import InputError
from rsdet_reference.imagery.nodata import missing, no_data, telling
from rsdet_reference.imagery.opening import ImageLike, open_scene
from rsdet_reference.imagery.scene import ArrayScene, Scene, Window
from rsdet_reference.imagery.tiles import PIECE, pieces_of

_PERCENTILES = (0.1, 99.9)
_FAR = 20  # values that are off by this factor are in another unit


@dataclass(frozen=True)
class Bands:
    """The defaults stand for ordinary pictures: 8-bit RGB or grey."""

    count: int = 3  # of a scene, not counting transparency
    dtype: str = "uint8"
    chosen: Sequence[int] | None = None  # from 1; None is red, green and blue, wherever they lie
    low: Sequence[float] = ()  # each chosen band's values that become 0 and 1; none for 8 bits
    high: Sequence[float] = ()
    by_colour: bool = False  # `chosen` begins with those marked red, green and blue

    @property
    def channels(self) -> int:
        """A model's input. One band is repeated, which suits weights from RGB."""
        return 3 if self.chosen is None or len(self.chosen) == 1 else len(self.chosen)

    def for_scene(self, scene: Scene, chosen: Sequence[int] | None = None) -> "Bands":
        """These bands as they lie in a scene, or at `chosen`. Refuses a scene that doesn't fit."""
        counts = {scene.bands, scene.bands - scene.has_alpha}
        if chosen:
            _check_choice(chosen, scene)
            if len(chosen) != len(self.chosen or "RGB"):
                raise InputError(
                    f"--bands names {len(chosen)}, but the model reads {len(self.chosen or 'RGB')}"
                )
        elif self.chosen is None and counts & {1, 3}:
            chosen = scene.colours or ((1, 2, 3) if 3 in counts else (1,))
        elif self.count in counts:
            chosen = (self.by_colour and _colours_first(scene, self.count)) or self.chosen
        if not chosen or not self._takes_type_of(scene):
            remedy = "convert it" if chosen else "choose among its bands with --bands"
            raise InputError(
                f"{scene.name} has {_described(scene.bands, scene.dtype)}, but the model reads "
                f"images with {_described(self.count, self.dtype)}; {remedy}, or train on its like"
            )
        return replace(self, chosen=tuple(chosen))

    def read(self, scene: Scene, window: Window) -> tuple[Tensor, np.ndarray]:
        """A window as the model's channels, and which pixels were painted black as no-data."""
        assert self.chosen
        pixels = scene.read(window)
        absent = no_data(scene, window, pixels, alpha=scene.bands not in self.chosen)
        image = self._scaled(pixels[[band - 1 for band in self.chosen]], scene.nodata)
        return (image.masked_fill(torch.from_numpy(absent), 0) if absent.any() else image), absent

    def _scaled(self, pixels: np.ndarray, nodata: float | None) -> Tensor:
        """A model's channels: uint8, or floats that lie mostly in 0..1."""
        if self.low:
            low, high = np.array([self.low, self.high], np.float32)[..., None, None]
            scaled = (np.where(missing(pixels, nodata), low, pixels) - low) / (high - low)
            image = torch.from_numpy(scaled).float()
            # Values beyond the range are squeezed, not clipped: a rare bright object stays apart.
            excess = image - image.clamp(0, 1)
            image = image.clamp(0, 1) + excess.sign() * excess.abs().log1p()
        elif pixels.dtype.kind == "f":
            image = torch.from_numpy((pixels * 255).round().astype(np.uint8))
        else:
            image = torch.from_numpy(pixels)
        return image.expand(self.channels, -1, -1)

    def check_values(self, scene: Scene) -> None:
        """Refuse values in another unit, such as reflectance for counts. Follows `for_scene`."""
        assert self.chosen
        if scene.bands in self.chosen and ends_in_a_mask(scene) and _shows_anything(scene):
            raise InputError(
                f"band {scene.bands} of {scene.name} is transparency, but the model reads "
                f"{self.count} bands of data; give a scene that has them"
            )
        if not self.low or not (values := np.concatenate(sample_values(scene, self.chosen))).size:
            return
        low, high = min(self.low), max(self.high)
        # A calm sea is far darker than the brightest of training, so that alone proves little.
        shares = scene.dtype.startswith("float") and high > _FAR
        too_dark = max(low / _FAR, high / _FAR**2, 1 if shares else 0)
        least, (middle, most) = values.min(), np.percentile(telling(values), (50, 100))
        # Decibels are mostly negative, and power or amplitude never is.
        negative = middle < min(-1, _FAR * low) or (least < -1 < low and most < min(100, high / 4))
        decibels = negative or (low + high < 0 <= least)
        if decibels or middle > high + _FAR * (high - low) or 0 < most <= too_dark:
            hint = " (decibels are 10 log10 of the power)" if decibels else ""
            raise InputError(
                f"{scene.name} has values from {least:g} to {most:g}, but the model was trained on "
                f"{low:g} to {high:g}; convert it to the same unit{hint}"
            )

    def is_dark(self, scene: Scene) -> bool:
        """Whether the model would see it as nearly black. Follows `for_scene`."""
        if not (self.high and self.chosen):
            return False
        brightest = np.concatenate(sample_values(scene, self.chosen)).max(initial=0)
        return 0 < brightest < max(self.high) / _FAR

    def _takes_type_of(self, scene: Scene) -> bool:
        if not scene.dtype.startswith("float"):
            return scene.dtype == self.dtype
        if self.dtype == "uint8" and isinstance(scene, ArrayScene):  # as torch users hold pictures
            pixels = scene.read(scene.whole)
            if not 0 <= pixels.min() <= pixels.max() <= 1:
                raise InputError(
                    "pixels must be uint8, or floats from 0 to 1; "
                    f"got {scene.dtype} from {pixels.min():g} to {pixels.max():g}"
                )
            return True
        return self.dtype.startswith("float")


RGB = Bands()


def load_image(image: ImageLike, bands: Bands = RGB) -> Tensor:
    """A whole image as a model's channels; by default as (3, H, W) uint8 RGB."""
    with open_scene(image) as scene:
        return bands.for_scene(scene).read(scene, scene.whole)[0]


def fit_bands(images: Sequence[ImageLike], chosen: Sequence[int] | None = None) -> Bands:
    """The bands of the first image, scaled to the values of them all."""
    with open_scene(images[0]) as first:
        masked = first.has_alpha and all(_lacks_band(image, first.bands) for image in images)
        count = first.bands - masked
        if first.dtype == "uint8" and count in (1, 3) and not chosen:
            return RGB
        colours = None if chosen else _colours_first(first, count)
        chosen = chosen or colours or range(1, count + 1)
        _check_choice(chosen, first)
        bands = Bands(max(count, *chosen), first.dtype, tuple(chosen), by_colour=bool(colours))
    if bands.dtype == "uint8":
        return bands

    samples = []
    for image in images:
        with open_scene(image) as scene:
            samples.append(sample_values(scene, bands.for_scene(scene).chosen or ()))
    by_band = [np.concatenate(parts) for parts in zip(*samples, strict=True)]
    if empty := [band for band, values in zip(chosen, by_band, strict=True) if not values.size]:
        raise InputError(f"band {empty[0]} has no data in {first.name}; choose others with --bands")
    low, high = zip(*map(_range_of, by_band), strict=True)
    return replace(bands, low=low, high=high)


def _range_of(values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(telling(values), _PERCENTILES).tolist()
    return (low, high) if high > low else (high - max(1, abs(high)), high)


def sample_values(scene: Scene, chosen: Sequence[int]) -> list[np.ndarray]:
    """Each chosen band's valid values, in 36 patches spread over the scene."""
    height, width = min(64, scene.height), min(64, scene.width)
    windows = [
        Window(int(left), int(top), width, height)
        for top in np.linspace(0, scene.height - height, 6)
        for left in np.linspace(0, scene.width - width, 6)
    ]
    shown = [_with_data(scene, window) for window in windows]
    if not any(patch.size for patch in shown):  # the data may be a narrow strip
        tiles = (_with_data(scene, own) for own in pieces_of(scene.shape))
        shown = [next((own for own in tiles if own.size), shown[0])]
    pixels = np.concatenate(shown, axis=1)[[band - 1 for band in chosen]]
    return [band[~missing(band, scene.nodata)] for band in pixels]


def _with_data(scene: Scene, window: Window) -> np.ndarray:
    pixels = scene.read(window)
    return pixels[:, ~no_data(scene, window, pixels)]


def _colours_first(scene: Scene, count: int) -> tuple[int, ...] | None:
    """The bands marked red, green and blue, and then the others; None if there are no marks."""
    return scene.colours and tuple(dict.fromkeys((*scene.colours, *range(1, count + 1))))


def _lacks_band(image: ImageLike, band: int) -> bool:
    with open_scene(image) as scene:
        return scene.bands < band or ends_in_a_mask(scene)


def ends_in_a_mask(scene: Scene) -> bool:
    """GDAL marks any fourth 8-bit band as transparency, also one that holds near infrared."""
    if not scene.has_alpha:
        return False
    (visible,) = sample_values(scene, [scene.bands])
    opaque = 255 if scene.dtype == "uint8" else visible.max(initial=0)
    return not visible.size or bool(np.mean(visible == opaque) > 0.9)


def _shows_anything(scene: Scene) -> bool:
    return bool(scene.overview(max(scene.shape) // PIECE + 1, [scene.bands]).any())


def _check_choice(chosen: Sequence[int], scene: Scene) -> None:
    if not all(1 <= band <= scene.bands for band in chosen):
        raise InputError(
            f"--bands must lie from 1 to {scene.bands} for {scene.name}, got {list(chosen)}"
        )


def _described(count: int, dtype: str) -> str:
    return f"{count} band{'s' * (count != 1)} of {dtype}"
