"""A trained model with its class names and preprocessing."""

import os
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rsdet_blocks import fuse
from rsdet_reference.boxes import Detections
from rsdet_reference.config import DetectorOptions
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError
from rsdet_reference.geo.regions import Region, holds, windows_on
from rsdet_reference.imagery import ImageLike, Scene, Shape, Window, open_scene
from rsdet_reference.imagery.nodata import on_data
from rsdet_reference.imagery.scene import cut
from rsdet_reference.imagery.sizing import as_floats, ground_of, pad, resize
from rsdet_reference.imagery.tiles import check_overlap, tile_grid
from rsdet_reference.inference.crowds import Crowds
from rsdet_reference.inference.exported import ExportedModel, find_export
from rsdet_reference.inference.merging import by_nearest_tile, merge_tiles
from rsdet_reference.inference.scanning import ByTile, Tile, scan_tiles
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.base import Proposer
from rsdet_reference.models.weights import ModelCard, load_model, weights_file

Thresholds = Sequence[float] | None  # for each class; None keeps all that AP needs


class _Fit(NamedTuple):
    """A tile is padded to `view`, and then resized to `shape`."""

    view: Shape
    shape: Shape
    aspect: float  # of its pixels on the ground


class Detector:
    """Finds objects in images of any size. It holds a fused copy of a PyTorch model."""

    def __init__(
        self, model: Proposer, card: ModelCard, options: DetectorOptions | None = None
    ) -> None:
        self.options = options or DetectorOptions()
        self.model, self.device = model, torch.device("cpu")
        if isinstance(model, DetectionModel):
            self.model, self.device = fuse(model), next(model.parameters()).device
        self.card = card.resized(self.options.size or card.size)
        self.file: Path | None = None  # from which it was loaded
        if (tile := self.options.tile) is None and self.card.scale:
            tile = self.card.scale.tile
        if self.options.overlap and tile:
            check_overlap(tile, self.options.overlap)  # now, and not as each image's failure

    @classmethod
    def load(cls, weights: str | os.PathLike[str], **options: Any) -> "Detector":
        """Load a model.safetensors or an exported file, or the one in a folder.

        `options` are the fields of `DetectorOptions`, such as `device="cpu"` or `queries=500`.
        """
        given = DetectorOptions(**options)
        if path := find_export(Path(weights)):
            exported = ExportedModel(path)
            fixed = {
                "size": exported.card.size,
                "queries": exported.config.queries,
                "device": "cpu",
            }
            for name, value in fixed.items():
                if options.get(name) is not None and str(options[name]) != str(value):
                    raise InputError(f"{path} runs only with --{name} {value}; use the weights")
            detector = cls(exported, exported.card, given)
        else:
            model, card = load_model(
                path := weights_file(Path(weights)), given.queries, given.trust
            )
            detector = cls(model.to(pick_device(given.device)), card, given)
        detector.file = path
        return detector

    @property
    def size(self) -> int:
        return self.card.size

    @property
    def class_names(self) -> list[str]:
        return self.card.class_names

    @property
    def oriented(self) -> bool:
        """Whether its detections have corners."""
        return bool(self.card.config.get("oriented"))

    @property
    def threshold(self) -> float:
        """One score for all classes: training's best, or 0.3 for a DETR and 0.25 for a YOLO."""
        return self.card.threshold or self.model.default_threshold

    @property
    def thresholds(self) -> list[float]:
        """For each class the lowest score that `predict` keeps, so that its count is unbiased."""
        return list(self.card.thresholds or [self.threshold] * len(self.class_names))

    def lowest_scores(self, threshold: float | None) -> list[float]:
        """The given threshold for every class, or else each one's own."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"threshold must be from 0 to 1, got {threshold}")
        return [own if threshold is None else threshold for own in self.thresholds]

    def predict(self, image: ImageLike, threshold: float | None = None) -> Detections:
        """The objects that score at least `threshold`, in the image's own pixels, on the CPU.

        By default each class has its own threshold. An image of another size or resolution than
        those of training is tiled or padded, so that its objects have the size that they had there.
        An oriented model gives rectangles as `.corners`, and their upright hulls as `.boxes`.
        """
        return self.run(image, self.lowest_scores(threshold), {})

    def candidates(self, image: ImageLike, region: Region | None = None) -> Detections:
        """Like `predict`, with the unlikely objects that average precision needs."""
        return self.run(image, None, {}, region)

    def tile_for(self, scene: Scene) -> Shape | None:
        """The height and width of a scene's tiles, or None if it is resized whole."""
        if (tile := self.options.tile) is not None:
            return (tile, tile) if tile else None
        scale = self.card.scale
        return scale.tile_for(scene.shape, scene.place, scene.name) if scale else None

    def run(
        self,
        image: ImageLike,
        thresholds: Thresholds,
        by_tile: ByTile,
        region: Region | None = None,
    ) -> Detections:
        """`by_tile` gets each tile's detections as they come, and spares those that it has.

        With a region, only its tiles are scanned, and only the objects centred in it are kept.
        """
        found = self._scan(image, thresholds, by_tile, region)
        return found if region is None else found.select(torch.from_numpy(holds(region, found)))

    def _scan(
        self, image: ImageLike, thresholds: Thresholds, by_tile: ByTile, region: Region | None
    ) -> Detections:
        with open_scene(image) as scene:
            bands = self.card.bands.for_scene(scene, self.options.bands)
            bands.check_values(scene)
            view, shape = self._input_for(scene, tile := self.tile_for(scene))
            reduced = scene.reduced(tile or scene.shape, self.size)
            aspect = scene.place.aspect if scene.place else 1
            shown = min(view[0], scene.height), min(view[1], scene.width)

            def detect(tiles: Sequence[Tile]) -> Iterator[Detections]:
                found = self._detect(tiles, _Fit(reduced.shape_of(view), shape, aspect), thresholds)
                return (own.rescaled(reduced.shape_of(shown), shown) for own in found)

            read = partial(bands.read, reduced)
            if not tile:
                return next(detect([read(scene.whole)]))
            overlap = self.options.overlap and min(self.options.overlap, min(tile) - 1)
            batch = 8 if self.device.type == "cuda" else 1  # a CPU gains nothing from a batch
            grid = tile_grid(*scene.shape, tile, overlap)
            found = scan_tiles(windows_on(region, grid), read, detect, batch, by_tile)
            merged = merge_tiles(grid, by_nearest_tile(grid, found), aspect)
            return merged.oriented() if self.oriented else merged  # also if no tile has data

    def _input_for(self, scene: Scene, tile: Shape | None) -> tuple[Shape, Shape]:
        """How much of a scene one input shows, and the shape of that input."""
        if not tile:
            scale = self.card.scale
            sides = scale.resampled(scene.shape, scene.place) if scale else scene.shape
            return scene.shape, self.model.input_shape(*sides, self.size)
        if not self.model.takes_any_shape:
            return tile, (self.size, self.size)
        view = min(tile[0], scene.shape[0]), min(tile[1], scene.shape[1])
        height, width = (max(1, round(self.size * a / b)) for a, b in zip(view, tile, strict=True))
        return view, (height, width)

    def _detect(
        self, tiles: Sequence[Tile], fit: _Fit, thresholds: Thresholds
    ) -> Iterator[Detections]:
        lowest = min(*thresholds, self.threshold) if thresholds else None
        crowds = Crowds(self.model.config.queries, self.threshold)
        ground = cache(ground_of)

        def look(tile: Tile, window: Window) -> Detections:
            shown = ground(tile[0]).expand_as(tile[0]).clone()
            cut(shown, window)[:] = cut(tile[0], window)
            (found,) = self._propose([shown], fit, lowest)
            return self._within(found, tile, window)

        firsts = self._propose([image for image, _ in tiles], fit, lowest)
        for tile, first in zip(tiles, firsts, strict=True):
            whole = Window(0, 0, *tile[1].shape[::-1])
            found = crowds.completed(self._within(first, tile, whole), whole, partial(look, tile))
            yield found.select(found.reach(thresholds)) if thresholds else found

    @torch.no_grad()
    def _propose(
        self, images: Sequence[Tensor], fit: _Fit, threshold: float | None
    ) -> list[Detections]:
        view, shape, aspect = fit
        batch = torch.stack([resize(pad(image, *view), *shape) for image in images])
        on_device = self.model.detect(as_floats(batch.to(self.device)), threshold)
        found = (own.to("cpu") for own in on_device)
        return [own.rescaled(shape, view).straightened(own, aspect) for own in found]

    def _within(self, found: Detections, tile: Tile, window: Window) -> Detections:
        """The boxes on a window's data, in its own pixels."""
        found = found.shifted(-window.left, -window.top).clipped(window.width, window.height)
        found = on_data(found.select((found.sizes() > 0).all(dim=1)), cut(tile[1], window))
        return found.without_doubles(nms) if (nms := self.options.nms) else found
