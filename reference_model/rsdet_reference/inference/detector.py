"""A trained model with its class names and preprocessing."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from rsdet_blocks import fuse
from rsdet_reference.boxes import Detections, box_sizes, clip_boxes, rescale_boxes
from rsdet_reference.config import DetectorOptions
from rsdet_reference.devices import pick_device
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import ImageLike, Scene, open_scene
from rsdet_reference.imagery.sizing import as_floats, pad_to_square, resize
from rsdet_reference.imagery.tiles import check_overlap
from rsdet_reference.inference.exported import ExportedModel, find_export
from rsdet_reference.inference.scanning import scan
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.base import Proposer
from rsdet_reference.models.weights import ModelCard, load_model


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
        if self.options.overlap and (tile := self.tile_for(sys.maxsize, sys.maxsize)):
            check_overlap(tile, self.options.overlap)  # now, and not as each image's failure

    @classmethod
    def load(cls, weights: str | os.PathLike[str], **options: Any) -> "Detector":
        """Load a model.safetensors or an exported file, or the one in a folder.

        `options` are the fields of `DetectorOptions`, such as `device="cpu"` or `queries=500`.
        """
        given = DetectorOptions(**options)
        if not (path := find_export(Path(weights))):
            model, card = load_model(Path(weights), given.queries)
            return cls(model.to(pick_device(given.device)), card, given)
        exported = ExportedModel(path)
        fixed = {"size": exported.card.size, "queries": exported.config.queries, "device": "cpu"}
        for name, value in fixed.items():
            if options.get(name) is not None and str(options[name]) != str(value):
                raise InputError(f"{path} runs only with --{name} {value}; use the run's weights")
        return cls(exported, exported.card, given)

    @property
    def size(self) -> int:
        return self.card.size

    @property
    def class_names(self) -> list[str]:
        return self.card.class_names

    def lowest_score(self, threshold: float | None) -> float:
        """The given threshold, checked, or else the model's own."""
        return self.model.default_threshold if threshold is None else check_threshold(threshold)

    def predict(self, image: ImageLike, threshold: float | None = None) -> Detections:
        """The objects that score at least `threshold`, in the image's own pixels, on the CPU.

        By default the threshold is 0.3 for a DETR and 0.25 for a YOLO. An image that is much
        larger than those of training is scanned in tiles.
        """
        return self._run(image, self.lowest_score(threshold))

    def candidates(self, image: ImageLike) -> Detections:
        """Like `predict`, with the unlikely objects that average precision needs."""
        return self._run(image, None)

    def tile_for(self, height: int, width: int) -> int:
        """The side of the tiles for an image of this shape, or 0 if it is resized whole."""
        if self.options.tile is not None:
            return self.options.tile
        tiling = self.card.tiling
        if tiling is None or max(height, width) <= tiling.whole_up_to:
            return 0
        return tiling.tile

    def _run(self, image: ImageLike, threshold: float | None) -> Detections:
        with open_scene(image) as scene:
            found = self._run_on(scene, threshold)
            boxes = clip_boxes(found.boxes, scene.width, scene.height)
        return _with_an_area(found._replace(boxes=boxes))

    def _run_on(self, scene: Scene, threshold: float | None) -> Detections:
        bands = self.card.bands.for_scene(scene, self.options.bands)
        bands.check_values(scene)
        if not (tile := self.tile_for(scene.height, scene.width)):
            image = bands.prepare(scene.read(scene.whole), scene.nodata)
            return self._detect([image], threshold)[0]

        def detect_tiles(tiles: list[Tensor]) -> list[Detections]:
            images = [bands.prepare(pixels.numpy(), scene.nodata) for pixels in tiles]
            return self._detect([pad_to_square(image, tile) for image in images], threshold)

        batch = 8 if self.device.type == "cuda" else 1  # a CPU gains nothing from a batch
        return scan(scene, detect_tiles, tile, self.options.overlap, batch=batch)

    @torch.no_grad()
    def _detect(self, images: Sequence[Tensor], threshold: float | None) -> list[Detections]:
        """For images of one shape."""
        height, width = images[0].shape[1:]
        shape = self.model.input_shape(height, width, self.size)
        batch = torch.stack([resize(image, *shape) for image in images]).to(self.device)
        results, nms = [], self.options.nms
        for boxes, scores, labels in self.model.detect(as_floats(batch), threshold):
            boxes = clip_boxes(rescale_boxes(boxes.cpu(), shape, (height, width)), width, height)
            found = _with_an_area(Detections(boxes, scores.cpu(), labels.cpu()))
            results.append(found if nms is None else found.select(batched_nms(*found, nms)))
        return results


def check_threshold(threshold: float) -> float:
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be from 0 to 1, got {threshold}")
    return threshold


def _with_an_area(found: Detections) -> Detections:
    """A box that lay wholly on padding has none left after clipping."""
    return found.select((box_sizes(found.boxes) > 0).all(dim=1))
