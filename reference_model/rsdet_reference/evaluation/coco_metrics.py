"""COCO's average precision, for any detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from torch import Tensor

from rsdet_reference.boxes import Detections
from rsdet_reference.data import Sample

COCO_CAP = 100


@dataclass(frozen=True)
class CocoMetrics:
    """Figures in 0..1. One is None where there is no object to measure it on."""

    summary: dict[str, float | None]  # AP, AP50, AP75, APs, APm, APl
    per_class: list[dict[str, float | None]]  # AP and AP50, by label
    max_detections: int  # for each image and class


def coco_metrics(
    samples: Sequence[Sample], found: Sequence[Detections], num_classes: int
) -> CocoMetrics:
    # With COCO's fixed cap, a perfect detector would lose recall on a crowded image.
    cap = max(COCO_CAP, *(len(sample.objects.labels) for sample in samples))
    truth = _as_coco([(s.boxes, s.labels, s.ignore.int()) for s in samples], "iscrowd", num_classes)
    guesses = _as_coco([(d.boxes, d.labels, d.scores) for d in found], "score", num_classes)
    evaluator = COCOeval_faster(truth, guesses, "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [cap]
    evaluator.evaluate()
    evaluator.accumulate()

    # Axes: IoU from 0.5 to 0.95, recall, class, and size (all, small, medium, large).
    precision = evaluator.eval["precision"][..., 0]
    any_size = precision[..., 0]
    summary = {"AP": _mean(any_size), "AP50": _mean(any_size[0]), "AP75": _mean(any_size[5])}
    summary |= {f"AP{size}": _mean(precision[..., i]) for i, size in enumerate("sml", start=1)}
    per_class = [
        {"AP": _mean(any_size[:, :, label]), "AP50": _mean(any_size[0, :, label])}
        for label in range(num_classes)
    ]
    return CocoMetrics(summary, per_class, cap)


def _as_coco(images: list[tuple[Tensor, Tensor, Tensor]], key: str, num_classes: int) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image_id, parts in enumerate(images, start=1):
        for (x1, y1, x2, y2), label, value in zip(*(p.tolist() for p in parts), strict=True):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            annotations.append({**ids, **shape, "iscrowd": 0, key: value})
    return COCO(
        {
            "images": [{"id": image_id} for image_id in range(1, len(images) + 1)],
            "categories": [{"id": label + 1} for label in range(num_classes)],
            "annotations": annotations,
        }
    )


def _mean(precision: np.ndarray) -> float | None:
    defined = precision[precision >= 0]
    return float(defined.mean()) if defined.size else None
