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

from rsdet_reference.boxes import AREA_LIMITS, Detections, Objects, Shapes
from rsdet_reference.data import Sample
from rsdet_reference.evaluation.matching import IOU, as_found, overlaps_by_class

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


class _Evaluator(COCOeval_faster):
    """COCO's matching and averaging, on the overlap of polygons where objects have corners."""

    images: list[tuple[Detections, tuple[Objects, Tensor]]]

    def computeIoU(self, image_id: int, category: int) -> Any:
        found, (objects, kinds) = self.images[image_id - 1]
        if objects.corners is None:
            return super().computeIoU(image_id, category)
        found = found.select(found.labels == category - 1)
        found = found.select(found.scores.argsort(descending=True, stable=True))
        found = found.select(slice(self.params.maxDets[-1]))
        own = objects.labels == category - 1
        if not (len(found.labels) and own.any()):
            return []
        objects = objects.select(own)
        common, areas = found.intersections(objects), found.areas()[:, None]
        unions = torch.where(kinds[own] == _CROWD, areas, areas + objects.areas() - common)
        return (common / unions).nan_to_num().double().numpy()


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
    pairs = zip(as_found(samples, found), found, strict=True)
    truth = [_truth(sample, own, num_classes) for sample, own in pairs]
    evaluator = _Evaluator(
        _as_coco(truth, "iscrowd", num_classes, units),
        _as_coco([(own, own.scores) for own in found], "score", num_classes, units),
        "bbox",
        print_function=lambda *_: None,
    )
    evaluator.images = list(zip(found, truth, strict=True))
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


def _truth(sample: Sample, found: Detections, num_classes: int) -> tuple[Objects, Tensor]:
    """The objects, and their kinds.

    By VOC's rule a difficult object excuses every detection that matches it. COCO's evaluator lets
    it excuse one, so it gets a copy for each.
    """
    difficult = sample.difficult_objects
    copies = (overlaps_by_class(found, difficult) >= IOU - 1e-3).sum(dim=0)
    repeated = difficult.select(torch.repeat_interleave(copies))
    kinds = {0: sample.objects, _CROWD: sample.crowds(num_classes), _DIFFICULT: repeated}
    marks = torch.cat([torch.full_like(own.labels, kind) for kind, own in kinds.items()])
    return Objects.join(kinds.values()), marks


def _as_coco(
    images: Sequence[tuple[Shapes, Tensor]], key: str, num_classes: int, units: Sequence[int]
) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, ((own, values), unit) in enumerate(zip(images, units, strict=True), start=1):
        own = own.double()
        parts = own.boxes, own.areas(), own.labels, values
        for (x1, y1, x2, y2), area, label, value in zip(*(p.tolist() for p in parts), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": area / unit}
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
