"""Which objects a detector finds and misses, at its thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.boxes import Detections
from rsdet_reference.evaluation.matching import Comparison, greedy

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


def tally(compared: Comparison, thresholds: Sequence[float]) -> Tally:
    """`thresholds` has the lowest score that counts for each class."""
    found, objects, none = compared.found, compared.objects, compared.num_classes
    kept = compared.counts & found.reach(thresholds).numpy()
    matches = np.where(kept, compared.matches, -1)
    hit, spare = np.isin(np.arange(len(objects.labels)), matches), kept & (matches < 0)

    # What is left over on both sides may pair up as a mistaken class.
    left = compared.pairs.select(spare[compared.pairs.found] & ~hit[compared.pairs.true])
    paired = np.maximum(matches, greedy(left, len(matches)))[kept]
    true, confusion = np.append(objects.labels.numpy(), none), np.zeros((none + 1,) * 2, np.int64)
    np.add.at(confusion, (true[paired], found.labels.numpy()[kept]), 1)
    confusion[:, none] = np.bincount(np.delete(true[:-1], paired[paired >= 0]), minlength=none + 1)

    lost = objects.select(torch.from_numpy(~hit))
    misses = Detections(lost.boxes, lost.labels * torch.nan, lost.labels, lost.corners)
    shapes = Detections.join([found.select(torch.from_numpy(kept)), misses])
    verdicts = torch.from_numpy(np.where(spare, FALSE_ALARM, HIT)[kept])
    outcomes = torch.cat([verdicts, torch.full_like(lost.labels, MISS)])
    images = torch.from_numpy(np.r_[compared.image_of_found[kept], compared.image_of_object[~hit]])
    sizes = images.bincount(minlength=len(compared.pixels)).tolist()
    by_image = images.argsort(stable=True).split(sizes)
    judged = [Judged(shapes.select(rows), outcomes[rows]) for rows in by_image]
    return Tally(torch.from_numpy(hit), int(spare.sum()), torch.from_numpy(confusion), judged)
