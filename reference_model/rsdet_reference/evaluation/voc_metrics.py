"""Pascal VOC's AP50, which papers on DOTA and SSDD report."""

from statistics import fmean

import numpy as np

from rsdet_reference.evaluation.coco_metrics import best_precisions
from rsdet_reference.evaluation.matching import IOU, Comparison


def voc_metrics(compared: Comparison) -> dict[str, float | None]:
    """The precision at 11 recalls from 0 to 1, and the area under the whole curve."""
    hits, counts = _judged(compared)
    order = compared.best_first[counts[compared.best_first]]
    labels, totals = compared.found.labels.numpy()[order], np.bincount(compared.objects.labels)
    eleven, every = [], []
    for label in np.flatnonzero(totals):
        best, count = best_precisions(hits[order[labels == label]]), totals[label]
        best = np.pad(best, (0, count - len(best)))
        eleven.append(fmean(best[max(0, -(-tenths * count // 10) - 1)] for tenths in range(11)))
        every.append(fmean(best))
    return {
        "AP50_11_point": fmean(eleven) if eleven else None,
        "AP50_all_point": fmean(every) if every else None,
    }


def _judged(compared: Comparison) -> tuple[np.ndarray, np.ndarray]:
    """Whether each detection is a hit, and whether it counts.

    Unlike in COCO, a detection has only the object that it overlaps most, even if that is taken,
    and the overlap must lie above the limit.
    """
    pairs, difficult = compared.pairs_by_class, compared.on_difficult
    pairs = pairs.select((pairs.overlaps > IOU) & (pairs.overlaps >= difficult[pairs.found]))
    pairs = pairs.select(np.lexsort((pairs.true, -pairs.overlaps, pairs.found)))
    nearest = pairs.select(np.unique(pairs.found, return_index=True)[1])
    hits, excused = np.zeros(len(difficult), bool), difficult > IOU
    hits[nearest.found[np.unique(nearest.true, return_index=True)[1]]] = True
    excused[nearest.found] = False
    return hits, hits | ~(excused | (compared.on_crowd >= IOU))
