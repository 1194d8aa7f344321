"""A trained model with its class names and preprocessing."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.config import DetectorOptions
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError
from rsdet_reference.geo.regions import Region, holds, windows_on
from rsdet_reference.imagery import ImageLike, Scene, Shape, Window, open_scene
from rsdet_reference.imagery.tiles import check_overlap, tile_grid
from rsdet_reference.inference.exported import ExportedModel, find_export
from rsdet_reference.inference.merging import by_nearest_tile, merge_tiles
from rsdet_reference.inference.network import Fit, Network, Thresholds
from rsdet_reference.inference.scanning import ByTile, Tile, scan_tiles
from rsdet_reference.models.base import Proposer
from rsdet_reference.models.weights import ModelCard, load_model, weights_file


class Detector:
    """Finds objects in images of any size. It holds a fused copy of a PyTorch model."""

    def __init__(
        self, model: Proposer, card: ModelCard, options: DetectorOptions | None = None
    ) -> None:
        self.options = options or DetectorOptions()
        self.network = Network(model, self.options)
        self.model, self.device = self.network.model, self.network.device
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
                "precision": "32-true",
            }
            for name, value in fixed.items():
                if options.get(name) is not None and str(options[name]) != str(value):
                    raise InputError(f"{path} runs only with --{name} {value}; use the weights")
            detector = cls(exported, exported.card, given)
        else:
            path = weights_file(Path(weights))
            model, card = load_model(path, given.queries, given.trust)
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
        with open_scene(image) as scene:
            tile, fit, read = self.prepare(scene)

            def detect(tiles: Sequence[Tile]) -> Iterator[Detections]:
                inputs = [(own, fit) for own in tiles]
                return self.network.detect(inputs, thresholds, self.threshold)

            if tile:
                overlap = self.options.overlap and min(self.options.overlap, min(tile) - 1)
                grid = tile_grid(*scene.shape, tile, overlap)
                windows = windows_on(region, grid)
                parts = scan_tiles(windows, read, detect, self.network.batch, by_tile)
                found = merge_tiles(grid, by_nearest_tile(grid, parts), fit.aspect)
                found = found.oriented() if self.oriented else found  # also if no tile has data
            else:
                found = by_tile.get(scene.whole) or next(detect([read(scene.whole)]))
        return found if region is None else found.select(torch.from_numpy(holds(region, found)))

    def ahead(self, images: Sequence[ImageLike], thresholds: Thresholds) -> Iterator[ByTile]:
        """For each image, the tiles to spare `run`: on a GPU, small images share their batches."""
        if (batch := self.network.batch) == 1:
            yield from ({} for _ in images)
            return
        with ThreadPoolExecutor(batch) as pool:
            for start in range(0, len(images), batch):
                singles = list(pool.map(self._single_tile, images[start : start + batch]))
                tiles = [own for own in singles if own]
                found = self.network.detect(tiles, thresholds, self.threshold)
                for own in singles:
                    yield {Window(0, 0, *own[1].tile[::-1]): next(found)} if own else {}

    def _single_tile(self, image: ImageLike) -> tuple[Tile, Fit] | None:
        with suppress(InputError), open_scene(image) as scene:  # `run` raises it in its turn
            _, fit, read = self.prepare(scene)
            if fit.tile == scene.shape and not (tile := read(scene.whole))[1].all():
                return tile, fit
        return None

    def prepare(self, scene: Scene) -> tuple[Shape | None, Fit, Callable[[Window], Tile]]:
        """A scene's `tile_for`, how its tiles become inputs, and what reads them."""
        bands = self.card.bands.for_scene(scene, self.options.bands)
        bands.check_values(scene)
        view, shape = self._input_for(scene, tile := self.tile_for(scene))
        reduced = scene.reduced(tile or scene.shape, self.size)
        shown = min(view[0], scene.height), min(view[1], scene.width)
        fit = Fit(shown, reduced.shape_of(view), shape, scene.place.aspect if scene.place else 1)
        return tile, fit, partial(bands.read, reduced)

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
