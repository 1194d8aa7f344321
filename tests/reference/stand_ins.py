"""A model without weights, for testing all that lies around a model."""

from types import SimpleNamespace

import numpy as np
import torch
from scipy import ndimage

from rsdet_reference import Detections, Detector
from rsdet_reference.boxes import Objects
from rsdet_reference.config import DetectorOptions
from rsdet_reference.models.base import Proposer
from rsdet_reference.models.weights import ModelCard


class BlobFinder(Proposer):
    """Finds bright patches in its input, as many as it has queries, and records their widths."""

    def __init__(self, queries=100, label=0, is_object=lambda grey: grey > 0.55):
        self.config, self.label, self.is_object = SimpleNamespace(queries=queries), label, is_object
        self.widths, self.inputs = [], 0

    def propose(self, images):
        self.inputs += 1
        patches = ndimage.find_objects(ndimage.label(self.is_object(images[0, 0]))[0])
        boxes = [[x.start, y.start, x.stop, y.stop] for y, x in patches[: self.config.queries]]
        self.widths += [x2 - x1 for x1, _, x2, _ in boxes]
        return torch.tensor(boxes).float().view(1, -1, 4), torch.ones(1, len(boxes), 1)

    def choose(self, boxes, scores, threshold):
        return Detections.of(boxes, scores[:, 0], torch.full((len(boxes),), self.label))


class ShipFinder(BlobFinder):
    """An oriented one. A patch's moments give the parallelogram that a stretch made of its box."""

    def propose(self, images):
        patches, count = ndimage.label(self.is_object(images[0, 0]))
        corners = [_around(patches == n + 1) for n in range(min(count, self.config.queries))]
        shapes = Objects.of(torch.tensor(np.array(corners)).float().view(-1, 4, 2), torch.zeros(0))
        return shapes.straightened().corners[None], torch.ones(1, len(corners), 1)


def _around(patch):
    points = np.argwhere(patch)[:, ::-1] + 0.5
    # Whitened, any parallelogram is a square, whose angle its fourth moment gives.
    whiten = np.linalg.cholesky(np.cov(points.T, bias=True) + np.eye(2) / 12)
    white = (points - points.mean(axis=0)) @ np.linalg.inv(whiten).T
    angle = np.angle(-((white @ [1, 1j]) ** 4).sum()) / 4
    square = 6**0.5 * np.exp(1j * (angle + np.pi / 4 + np.pi / 2 * np.arange(4)))
    return np.column_stack([square.real, square.imag]) @ whiten.T + points.mean(axis=0)


def blob_detector(model=None, options=None, **card):
    about = {"class_names": ["a"], "class_ids": [1], "size": 96, "init": "none", "holdout": False}
    card = ModelCard("blobs", {"oriented": isinstance(model, ShipFinder)}, **about | card)
    return Detector(model or BlobFinder(), card, DetectorOptions(**options or {}))
