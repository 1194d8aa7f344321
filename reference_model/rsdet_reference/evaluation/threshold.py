"""Choosing the score from which a detection counts as an object."""

from collections.abc import Sequence

import numpy as np
import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.data import Sample
from rsdet_reference.data.loading.tiles import inputs_in_a_scan, tile_of
from rsdet_reference.errors import InputError
from rsdet_reference.evaluation.matching import hits_and_alarms
from rsdet_reference.geo.regions import as_region
from rsdet_reference.imagery import Shape, Window
from rsdet_reference.inference import Detector

_LEAST_F1 = 0.1  # below it a model has learned too little for its scores to mean anything
_LOWEST_SCORE = 0.01
_TILES_A_SIDE = 3  # about four with their overlap


def best_threshold(
    samples: Sequence[Sample], found: Sequence[Detections], num_classes: int
) -> float | None:
    """The score with the best F1 at IoU 0.5, midway between those of two detections."""
    scores, hits = hits_and_alarms(samples, found, num_classes)
    objects = sum(len(sample.objects.labels) for sample in samples)
    f1 = 2 * hits.cumsum(0) / (torch.arange(1, len(scores) + 1) + objects)
    following = torch.cat([scores, scores.new_zeros(1)])[1:]
    f1[scores == following] = 0  # no threshold lies between equal scores
    if not len(f1) or f1.max() < _LEAST_F1:
        return None
    return float(f"{(scores + following)[f1.argmax()] / 2:.4g}")


def threshold_on(detector: Detector, samples: Sequence[Sample], most_inputs: int) -> float | None:
    """From a random few of these images, and a part of each large scene, so that it is quick."""
    parts, found, inputs = [], [], 0.0
    for index in np.random.default_rng(0).permutation(len(samples)):
        tile = tile_of(sample := samples[index], detector.card.scale) or sample.shape
        part = sample.within(as_region(_window_on_objects(sample, tile)))
        try:
            found.append(detector.run(part.path, _LOWEST_SCORE, {}, part.region))
        except InputError:  # such as one too dark to tell its unit; it must not end a run
            continue
        parts.append(part)
        if (inputs := inputs + inputs_in_a_scan(part, detector.card.scale)) >= most_inputs:
            break
    return best_threshold(parts, found, len(detector.class_names)) if parts else None


def _window_on_objects(sample: Sample, tile: Shape) -> Window:
    whole = np.array(sample.shape[::-1])
    sides = whole.clip(max=_TILES_A_SIDE * np.array(tile[::-1]))
    centres = sample.labelled.centres().numpy()
    middle = centres[len(centres) // 2] if len(centres) else 0
    corner = (middle - sides // 2).clip(0, whole - sides).astype(int)
    return Window(*corner.tolist(), *sides.tolist())
