"""I-YOLO-V5's protocol, which sorts objects by their share of the image."""

import math

import torch
from torch import Tensor

from rsdet_reference.evaluation.coco_metrics import average, precision_table
from rsdet_reference.evaluation.matching import Comparison

# Both ends belong to a range. Small is under 0.12%, and large above 0.5%.
SHARES = {
    "small": (0, math.nextafter(0.0012, 0)),
    "medium": (0.0012, 0.005),
    "large": (math.nextafter(0.005, 1), math.inf),
}


def metrics_by_share(compared: Comparison, hits: Tensor) -> dict[str, dict[str, float | None]]:
    """Objects, AP50, AP and miss rate for each size."""
    precision = precision_table(compared, list(SHARES.values()), compared.pixels)
    shares = compared.objects.areas() / torch.from_numpy(compared.pixels[compared.image_of_object])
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
