"""Pascal VOC's AP50, which papers on DOTA and SSDD report."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from rsdet_reference.boxes import Detections, Objects
from rsdet_reference.data import Sample
from rsdet_reference.evaluation.matching import IOU, as_found, on_a_crowd, overlaps_by_class


def voc_metrics(
    samples: Sequence[Sample], found: Sequence[Detections], num_classes: int
) -> dict[str, float | None]:
    """The precision at 11 recalls from 0 to 1, and the area under the whole curve."""
    pairs = zip(as_found(samples, found), found, strict=True)
    judged = zip(*(_judged(sample, own, num_classes) for sample, own in pairs), strict=True)
    scores, labels, hits = map(torch.cat, judged)
    order = scores.argsort(descending=True, stable=True)
    present, counts = torch.cat([s.objects.labels for s in samples]).unique(return_counts=True)
    eleven, every = [], []
    for label, count in zip(present, counts.tolist(), strict=True):
        own = hits[order][labels[order] == label]
        precision = own.cumsum(0).double() / torch.arange(1, len(own) + 1)
        best = precision.flip(0).cummax(0).values.flip(0)[own].tolist()  # at each object found
        best += [0] * (count - len(best))
        eleven.append(fmean(best[max(0, -(-tenths * count // 10) - 1)] for tenths in range(11)))
        every.append(fmean(best))
    return {
        "AP50_11_point": fmean(eleven) if eleven else None,
        "AP50_all_point": fmean(every) if every else None,
    }


def _judged(sample: Sample, found: Detections, num_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores and labels of the detections that count, and whether each is a hit.

    Unlike in COCO, a detection has only the object that it overlaps most, even if that is taken.
    """
    found = found.select(found.scores.argsort(descending=True, stable=True))
    objects = sample.objects
    overlaps = overlaps_by_class(found, Objects.join([objects, sample.difficult_objects]))
    # The first column stands for no object, and wins unless an overlap is above the limit.
    nearest = torch.cat([overlaps.new_full((len(overlaps), 1), IOU), overlaps], 1).argmax(1) - 1
    firsts = {match: row for row, match in reversed(list(enumerate(nearest.tolist())))}
    hits = torch.zeros(len(nearest), dtype=torch.bool)
    hits[[row for match, row in firsts.items() if 0 <= match < len(objects.labels)]] = True
    excused = (nearest >= len(objects.labels)) | on_a_crowd(found, sample.crowds(num_classes))
    counts = hits | ~excused
    return found.scores[counts], found.labels[counts], hits[counts]
