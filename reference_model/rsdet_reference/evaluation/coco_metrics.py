"""COCO's average precision, for any detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rsdet_reference.boxes import AREA_LIMITS
from rsdet_reference.evaluation.matching import Comparison, Pairs, greedy

COCO_CAP = 100
_GROUPS = 20
_IOUS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_AREAS = [(0, math.inf), *pairwise((0, *AREA_LIMITS, math.inf))]  # all, then by size


@dataclass(frozen=True)
class CocoMetrics:
    """Figures in 0..1. One is None where there is no object to measure it on."""

    summary: dict[str, float | None]  # AP, AP50, AP75, APs, APm, APl
    per_class: list[dict[str, float | None]]  # AP and AP50, by label
    curves: np.ndarray  # [label, recall in percent]: precision at IoU 0.5, or -1
    max_detections: int  # for each image and class


def coco_metrics(compared: Comparison) -> CocoMetrics:
    precision = precision_table(compared, _AREAS, np.ones(len(compared.pixels)))
    any_size = precision[..., 0]
    summary = {"AP": average(any_size), "AP50": average(any_size[0]), "AP75": average(any_size[5])}
    summary |= {f"AP{size}": average(precision[..., i]) for i, size in enumerate("sml", start=1)}
    per_class = [
        {"AP": average(any_size[:, :, label]), "AP50": average(any_size[0, :, label])}
        for label in range(compared.num_classes)
    ]
    return CocoMetrics(summary, per_class, any_size[0].T, _cap(compared))


def precision_table(
    compared: Comparison,
    areas: Sequence[tuple[float, float]],
    units: np.ndarray,
    left_out: Sequence[int] = (),
) -> np.ndarray:
    """Precision by IoU (0.5 to 0.95), recall, class and range of area; -1 where undefined.

    `units` gives, for each image, the pixels in one unit of area. Some images may be `left_out`.
    """
    found, objects, classes = compared.found, compared.objects, compared.num_classes
    found_areas = found.areas().numpy() / units[compared.image_of_found]
    true_areas = objects.areas().numpy() / units[compared.image_of_object]
    capped = (_ranks(compared) < _cap(compared)) & ~np.isin(compared.image_of_found, left_out)
    true_areas[np.isin(compared.image_of_object, left_out)] = -1
    order = compared.best_first[capped[compared.best_first]]
    by_class = [order[found.labels.numpy()[order] == label] for label in range(classes)]
    pairs = _with_excuses(compared)
    pairs = pairs.select(capped[pairs.found])

    table = np.full((len(_IOUS), len(_RECALLS), classes, len(areas)), -1.0)
    for size, (low, high) in enumerate(areas):
        wanted = np.zeros(len(true_areas) + len(found_areas), bool)
        wanted[: len(true_areas)] = in_range = (true_areas >= low) & (true_areas <= high)
        totals = np.bincount(objects.labels.numpy()[in_range], minlength=classes)
        for step, iou in enumerate(_IOUS if totals.any() else ()):
            close = pairs.select(pairs.overlaps >= iou)
            matches = greedy(close, len(found_areas), last=~wanted[close.true])
            hits = (matches >= 0) & wanted[matches]
            counts = hits | ((matches < 0) & (found_areas >= low) & (found_areas <= high))
            for label in np.flatnonzero(totals):
                own = by_class[label][counts[by_class[label]]]
                table[step, :, label, size] = _precisions(hits[own], totals[label])
    return table


def without_each_group(compared: Comparison) -> list[float | None]:
    """AP with each of up to 20 groups of the images left out in turn, for a jackknife."""
    images = np.arange(len(compared.pixels))
    groups = [images[first::_GROUPS].tolist() for first in images[:_GROUPS]]
    return [average(precision_table(compared, _AREAS[:1], images * 0 + 1, own)) for own in groups]


def best_precisions(hits: np.ndarray) -> np.ndarray:
    """At each hit among detections that come best first, the best precision from there on."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def average(precision: np.ndarray) -> float | None:
    defined = precision[precision >= 0]
    return float(defined.mean()) if defined.size else None


def _precisions(hits: np.ndarray, objects: int) -> np.ndarray:
    best = best_precisions(hits)
    return np.append(best, 0)[np.searchsorted(np.arange(1, len(best) + 1) / objects, _RECALLS)]


def _cap(compared: Comparison) -> int:
    # With COCO's fixed cap, a perfect detector would lose recall on a crowded image.
    return int(np.bincount(compared.image_of_object).max(initial=COCO_CAP))


def _ranks(compared: Comparison) -> np.ndarray:
    """Each detection's place among those of its image and class."""
    groups = compared.image_of_found * compared.num_classes + compared.found.labels.numpy()
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), int)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _with_excuses(compared: Comparison) -> Pairs:
    """A crowd or a difficult object excuses any number of detections, so each gets its own copy."""
    overlaps = np.maximum(compared.on_difficult, compared.on_crowd)
    rows = np.flatnonzero(overlaps)
    excuses = rows, len(compared.image_of_object) + rows, overlaps[rows]
    return Pairs(*map(np.concatenate, zip(compared.pairs_by_class, excuses, strict=True)))
