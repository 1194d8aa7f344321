"""COCO's average precision, for any detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from torch import Tensor

from rsdet_reference.boxes import AREA_LIMITS, Detections, Objects
from rsdet_reference.data import Sample
from rsdet_reference.evaluation.matching import IOU, overlaps_by_class

COCO_CAP = 100
_CROWD, _DIFFICULT = 1, 2
_AREAS = [(0, math.inf), *pairwise((0, *AREA_LIMITS, math.inf))]  # all, then by size


@dataclass(frozen=True)
class CocoMetrics:
    """Figures in 0..1. One is None where there is no object to measure it on."""

    summary: dict[str, float | None]  # AP, AP50, AP75, APs, APm, APl
    per_class: list[dict[str, float | None]]  # AP and AP50, by label
    curves: np.ndarray  # [label, recall in percent]: precision at IoU 0.5, or -1
    max_detections: int  # for each image and class


def coco_metrics(
    samples: Sequence[Sample], found: Sequence[Detections], num_classes: int
) -> CocoMetrics:
    precision = precision_table(samples, found, num_classes, _AREAS, [1] * len(samples))
    any_size = precision[..., 0]
    summary = {"AP": average(any_size), "AP50": average(any_size[0]), "AP75": average(any_size[5])}
    summary |= {f"AP{size}": average(precision[..., i]) for i, size in enumerate("sml", start=1)}
    per_class = [
        {"AP": average(any_size[:, :, label]), "AP50": average(any_size[0, :, label])}
        for label in range(num_classes)
    ]
    return CocoMetrics(summary, per_class, any_size[0].T, _cap(samples))


def precision_table(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    num_classes: int,
    areas: Sequence[tuple[float, float]],
    units: Sequence[int],
) -> np.ndarray:
    """Precision by IoU (0.5 to 0.95), recall, class and range of area; -1 where undefined.

    `units` gives, for each image, the pixels in one unit of area.
    """
    truth = [_truth(s, d, num_classes) for s, d in zip(samples, found, strict=True)]
    guesses = [(d.boxes, d.labels, d.scores) for d in found]
    evaluator = COCOeval_faster(
        _as_coco(truth, "iscrowd", num_classes, units),
        _as_coco(guesses, "score", num_classes, units),
        "bbox",
        print_function=lambda *_: None,
    )
    evaluator.params.maxDets = [_cap(samples)]
    evaluator.params.areaRng = [list(limits) for limits in areas]
    evaluator.params.areaRngLbl = [str(limits) for limits in areas]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator.eval["precision"][..., 0]


def average(precision: np.ndarray) -> float | None:
    defined = precision[precision >= 0]
    return float(defined.mean()) if defined.size else None


def _cap(samples: Sequence[Sample]) -> int:
    # With COCO's fixed cap, a perfect detector would lose recall on a crowded image.
    return max(COCO_CAP, *(len(sample.objects.labels) for sample in samples))


def _truth(sample: Sample, found: Detections, num_classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes, labels and their kinds.

    By VOC's rule a difficult object excuses every detection that matches it. COCO's evaluator lets
    it excuse one, so it gets a copy for each.
    """
    difficult = sample.difficult_objects
    copies = (overlaps_by_class(found, difficult) >= IOU - 1e-3).sum(dim=0)
    repeated = Objects(*(part.repeat_interleave(copies, dim=0) for part in difficult))
    kinds = {0: sample.objects, _CROWD: sample.crowds(num_classes), _DIFFICULT: repeated}
    boxes, labels = (torch.cat(parts) for parts in zip(*kinds.values(), strict=True))
    return boxes, labels, torch.cat([torch.full_like(own.labels, k) for k, own in kinds.items()])


def _as_coco(
    images: list[tuple[Tensor, Tensor, Tensor]], key: str, num_classes: int, units: Sequence[int]
) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, (parts, unit) in enumerate(zip(images, units, strict=True), start=1):
        for (x1, y1, x2, y2), label, value in zip(*(p.tolist() for p in parts), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1) / unit}
            if (key, value) == ("iscrowd", _DIFFICULT):  # in no range of area, and so ignored
                shape["area"], value = -1, 0
            annotations.append({**ids, **shape, "iscrowd": 0, key: value})
    return COCO(
        {
            "images": [{"id": image_id} for image_id in range(1, len(images) + 1)],
            "categories": [{"id": label + 1} for label in range(num_classes)],
            "annotations": annotations,
        }
    )
