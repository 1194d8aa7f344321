"""From the pixels of tiles to their detections: batches, precision, views and second looks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rsdet_blocks import fuse
from rsdet_reference.boxes import Detections
from rsdet_reference.config import DetectorOptions
from rsdet_reference.devices import HALF_TYPES, keep_freed_memory, pick_precision
from rsdet_reference.imagery import Shape, Window
from rsdet_reference.imagery.nodata import on_data
from rsdet_reference.imagery.scene import cut
from rsdet_reference.imagery.sizing import as_floats, ground_of, pad, resize
from rsdet_reference.inference.crowds import completed
from rsdet_reference.inference.scanning import Tile
from rsdet_reference.inference.views import averaged
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.base import Proposer

Thresholds = Sequence[float] | None  # for each class; None keeps all that AP needs


class Fit(NamedTuple):
    """How a scene's tiles become inputs."""

    tile: Shape  # in the scene, which may be read reduced
    view: Shape  # what a tile's pixels are padded to
    shape: Shape  # and then resized to
    aspect: float  # of its pixels on the ground


class Network:
    """It holds a fused copy of a PyTorch model, or an exported one as it is."""

    def __init__(self, model: Proposer, options: DetectorOptions) -> None:
        self.model, self.options, self.device = model, options, torch.device("cpu")
        self.half_type: torch.dtype | None = None
        self.looks_again = True  # at the parts of a crowd
        if isinstance(model, DetectionModel):
            self.model, self.device = fuse(model), next(model.parameters()).device
            self.half_type = HALF_TYPES.get(pick_precision(options.precision, self.device))
            if self.device.type == "cpu":
                keep_freed_memory()
        self.batch = 8 if self.device.type == "cuda" else 1  # a CPU gains nothing from a batch

    def in_its_precision(self) -> AbstractContextManager[Any]:
        """The models keep their boxes in fp32 under it."""
        return torch.autocast(self.device.type, self.half_type) if self.half_type else nullcontext()

    def detect(
        self, tiles: Sequence[tuple[Tile, Fit]], thresholds: Thresholds, likely: float
    ) -> Iterator[Detections]:
        """In each tile's own pixels. From the score `likely` on, a box takes up a query."""
        lowest = min(*thresholds, likely) if thresholds else None
        queries, ground = self.model.config.queries, cache(ground_of)

        def look(tile: Tile, fit: Fit, window: Window) -> Detections:
            shown = ground(tile[0]).expand_as(tile[0]).clone()
            cut(shown, window)[:] = cut(tile[0], window)
            return self._within(self._propose([(shown, fit)], lowest)[0], tile, window)

        firsts = self._propose([(tile[0], fit) for tile, fit in tiles], lowest)
        for (tile, fit), first in zip(tiles, firsts, strict=True):
            whole = Window(0, 0, *tile[1].shape[::-1])
            found = self._within(first, tile, whole)
            if self.looks_again:
                found = completed(found, whole, partial(look, tile, fit), queries, likely)
            found = found.select(found.reach(thresholds)) if thresholds else found
            yield found.rescaled(tile[1].shape, fit.tile)

    @torch.no_grad()
    def _propose(
        self, images: Sequence[tuple[Tensor, Fit]], threshold: float | None
    ) -> list[Detections]:
        by_shape, found, views = defaultdict(list), dict[int, Detections](), self.options.views
        for row, (_, fit) in enumerate(images):
            by_shape[fit.shape].append(row)
        # One view's doubt about an object is part of its mean.
        run = partial(self._run, threshold=threshold and threshold / views)
        for shape, rows in by_shape.items():
            inputs = [resize(pad(images[row][0], *images[row][1].view), *shape) for row in rows]
            batch = torch.stack(inputs).to(self.device)
            results = averaged(batch, views, run) if views > 1 else run(batch)
            found |= zip(rows, results, strict=True)
        return [
            found[row].rescaled(fit.shape, fit.view).straightened(found[row], fit.aspect)
            for row, (_, fit) in enumerate(images)
        ]

    def _run(self, batch: Tensor, threshold: float | None) -> list[Detections]:
        with self.in_its_precision():
            return [found.to("cpu") for found in self.model.detect(as_floats(batch), threshold)]

    def _within(self, found: Detections, tile: Tile, window: Window) -> Detections:
        """The boxes on a window's data, in its own pixels."""
        found = found.shifted(-window.left, -window.top).clipped(window.width, window.height)
        found = on_data(found.select((found.sizes() > 0).all(dim=1)), cut(tile[1], window))
        return found.without_doubles(nms) if (nms := self.options.nms) else found
