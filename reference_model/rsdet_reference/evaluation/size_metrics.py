"""I-YOLO-V5's protocol, which sorts objects by their share of the image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rsdet_reference.boxes import Detections
from rsdet_reference.data import Sample
from rsdet_reference.evaluation.coco_metrics import average, precision_table
from rsdet_reference.evaluation.matching import as_found

# Both ends belong to a range. Small is under 0.12%, and large above 0.5%.
SHARES = {
    "small": (0, math.nextafter(0.0012, 0)),
    "medium": (0.0012, 0.005),
    "large": (math.nextafter(0.005, 1), math.inf),
}


def metrics_by_share(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    hits: Tensor,
    num_classes: int,
) -> dict[str, dict[str, float | None]]:
    """Objects, AP50, AP and miss rate for each size."""
    pixels = [math.prod(sample.shape) for sample in samples]
    precision = precision_table(samples, found, num_classes, list(SHARES.values()), pixels)
    shares = torch.cat(
        [
            sample.objects.double().areas() / area
            for sample, area in zip(as_found(samples, found), pixels, strict=True)
        ]
    )
    metrics: dict[str, dict[str, float | None]] = {}
    for index, (name, (low, high)) in enumerate(SHARES.items()):
        own = hits[(shares >= low) & (shares <= high)]
        metrics[name] = {
            "objects": len(own),
            "AP50": average(precision[0, ..., index]),
            "AP": average(precision[..., index]),
            "miss_rate": share_of(int((~own).sum()), len(own)),
        }
    return metrics


def share_of(part: int, whole: int) -> float | None:
    return part / whole if whole else None
