"""Which objects a detector finds and misses, at one score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_iou

from rsdet_reference.boxes import Detections, Objects, box_sizes
from rsdet_reference.data import Sample

IOU = 0.5


@dataclass(frozen=True)
class Tally:
    found: Tensor  # for every object of every image, whether a detection of its class matches it
    false_alarms: int
    confusion: Tensor  # [true class, detected class]; the last of each stands for none


def tally(samples: Sequence[Sample], found: Sequence[Detections], num_classes: int) -> Tally:
    """Match detections to objects, best score first, each object at most once."""
    hits, false_alarms = [], 0
    confusion = torch.zeros(num_classes + 1, num_classes + 1, dtype=torch.int64)
    for sample, detections in zip(samples, found, strict=True):
        boxes, labels = sample.objects
        detections = detections.select(detections.scores.argsort(descending=True, stable=True))
        overlaps = box_iou(detections.boxes, boxes)
        matches = _greedy(overlaps * (detections.labels[:, None] == labels))
        counts = (matches >= 0) | ~_on_ignored_region(detections, sample.ignored(num_classes))
        hit = torch.isin(torch.arange(len(labels)), matches)
        hits.append(hit)
        spare = counts & (matches < 0)
        false_alarms += int(spare.sum())

        # What is left over on both sides may pair up as a mistaken class.
        matches = matches.maximum(_greedy(overlaps * spare[:, None] * ~hit))
        true = torch.cat([labels, labels.new_tensor([num_classes])])[matches]
        missed = labels[~torch.isin(torch.arange(len(labels)), matches)]
        rows = torch.cat([true[counts], missed])
        columns = torch.cat([detections.labels[counts], torch.full_like(missed, num_classes)])
        confusion.index_put_((rows, columns), torch.tensor(1), accumulate=True)
    return Tally(torch.cat(hits), false_alarms, confusion)


def _greedy(overlaps: Tensor) -> Tensor:
    """For each row in turn the free column that it overlaps most, by at least IOU, or -1."""
    overlaps, matches = overlaps.clone(), torch.full((len(overlaps),), -1)
    for row in (overlaps >= IOU).any(dim=1).nonzero().flatten().tolist():
        best, column = overlaps[row].max(dim=0)
        if best >= IOU:
            matches[row] = column
            overlaps[:, column] = 0
    return matches


def _on_ignored_region(detections: Detections, ignored: Objects) -> Tensor:
    """COCO's rule: at least half of the detection lies on a crowd of its class."""
    boxes, regions = detections.boxes[:, None], ignored.boxes
    sides = boxes[..., 2:].minimum(regions[:, 2:]) - boxes[..., :2].maximum(regions[:, :2])
    inside = sides.clamp(min=0).prod(dim=-1) / box_sizes(boxes).prod(dim=-1) >= IOU
    return (inside & (detections.labels[:, None] == ignored.labels)).any(dim=1)
