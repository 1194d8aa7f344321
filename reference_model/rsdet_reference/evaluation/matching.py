"""Which objects a detector finds and misses, at one score threshold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from rsdet_reference.boxes import Detections, Objects
from rsdet_reference.data import Sample

IOU = 0.5
OUTCOMES = ("false alarm", "hit", "miss")
FALSE_ALARM, HIT, MISS = range(3)


class Judged(NamedTuple):
    """An image's detections that count, and then its missed objects, whose score is NaN."""

    shapes: Detections
    outcomes: Tensor


@dataclass(frozen=True)
class Tally:
    found: Tensor  # for every object of every image, whether a detection of its class matches it
    false_alarms: int
    confusion: Tensor  # [true class, detected class]; the last of each stands for none
    judged: list[Judged]


def as_found(samples: Sequence[Sample], found: Sequence[Detections]) -> Sequence[Sample]:
    """Rotated detections are scored against rotated objects, and upright ones against hulls."""
    if any(own.corners is not None for own in found):
        return [sample.as_oriented() for sample in samples]
    return samples


def tally(samples: Sequence[Sample], found: Sequence[Detections], num_classes: int) -> Tally:
    """Match detections to objects, best score first, each object at most once."""
    hits, false_alarms, judged = [], 0, []
    confusion = torch.zeros(num_classes + 1, num_classes + 1, dtype=torch.int64)
    for sample, detections in zip(as_found(samples, found), found, strict=True):
        labels = sample.objects.labels
        detections, matches, counts = _matched(sample, detections, num_classes)
        hit = torch.isin(torch.arange(len(labels)), matches)
        hits.append(hit)
        spare = counts & (matches < 0)
        false_alarms += int(spare.sum())
        lost = sample.objects.select(~hit)
        misses = Detections(lost.boxes, lost.labels * torch.nan, lost.labels, lost.corners)
        outcomes = torch.where(spare, FALSE_ALARM, HIT)[counts], torch.full_like(lost.labels, MISS)
        judged.append(
            Judged(Detections.join([detections.select(counts), misses]), torch.cat(outcomes))
        )

        # What is left over on both sides may pair up as a mistaken class.
        overlaps = detections.overlaps(sample.objects)
        matches = matches.maximum(_greedy(overlaps * spare[:, None] * ~hit))
        true = torch.cat([labels, labels.new_tensor([num_classes])])[matches]
        missed = labels[~torch.isin(torch.arange(len(labels)), matches)]
        rows = torch.cat([true[counts], missed])
        columns = torch.cat([detections.labels[counts], torch.full_like(missed, num_classes)])
        confusion.index_put_((rows, columns), torch.tensor(1), accumulate=True)
    return Tally(torch.cat(hits), false_alarms, confusion, judged)


def hits_and_alarms(
    samples: Sequence[Sample], found: Sequence[Detections], num_classes: int
) -> tuple[Tensor, Tensor]:
    """The scores of all the detections that count, best first, and whether each is a hit."""
    scores, hits = [], []
    for sample, detections in zip(as_found(samples, found), found, strict=True):
        detections, matches, counts = _matched(sample, detections, num_classes)
        scores.append(detections.scores[counts])
        hits.append(matches[counts] >= 0)
    best_first, order = torch.cat(scores).double().sort(descending=True, stable=True)
    return best_first, torch.cat(hits)[order]


def overlaps_by_class(detections: Detections, objects: Objects) -> Tensor:
    return detections.overlaps(objects) * (detections.labels[:, None] == objects.labels)


def _matched(
    sample: Sample, found: Detections, num_classes: int
) -> tuple[Detections, Tensor, Tensor]:
    """The detections, best first; each one's object or -1; and whether it counts at all."""
    found = found.select(found.scores.argsort(descending=True, stable=True))
    matches = _greedy(overlaps_by_class(found, sample.objects))
    on_difficult = (overlaps_by_class(found, sample.difficult_objects) >= IOU).any(dim=1)
    excused = on_difficult | on_a_crowd(found, sample.crowds(num_classes))
    return found, matches, (matches >= 0) | ~excused


def _greedy(overlaps: Tensor) -> Tensor:
    """For each row in turn the free column that it overlaps most, by at least IOU, or -1."""
    overlaps, matches = overlaps.clone(), torch.full((len(overlaps),), -1)
    for row in (overlaps >= IOU).any(dim=1).nonzero().flatten().tolist():
        best, column = overlaps[row].max(dim=0)
        if best >= IOU:
            matches[row] = column
            overlaps[:, column] = 0
    return matches


def on_a_crowd(detections: Detections, ignored: Objects) -> Tensor:
    """COCO's rule: at least half of the detection lies on a crowd of its class."""
    inside = detections.intersections(ignored) / detections.areas()[:, None] >= IOU
    return (inside & (detections.labels[:, None] == ignored.labels)).any(dim=1)
