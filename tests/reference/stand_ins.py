"""A model without weights, for testing all that lies around a model."""

from types import SimpleNamespace

import torch
from scipy import ndimage

from rsdet_reference import Detections, Detector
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
        return Detections(boxes, scores[:, 0], torch.full((len(boxes),), self.label))


def blob_detector(model=None, options=None, **card):
    about = {"class_names": ["a"], "class_ids": [1], "size": 96, "init": "none", "holdout": False}
    card = ModelCard("blobs", {}, **about | card)
    return Detector(model or BlobFinder(), card, DetectorOptions(**options or {}))
