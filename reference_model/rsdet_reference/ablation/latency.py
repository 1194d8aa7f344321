"""Timing an ablation's models in turn, so that a change in the machine's speed touches all."""

from collections.abc import Mapping
from statistics import median
from time import perf_counter

import torch

from rsdet_reference.inference import Detector

_ROUNDS = 30  # the first warms up


@torch.no_grad()
def latencies(detectors: Mapping[str, Detector]) -> dict[str, float]:
    """The median milliseconds of each fused model for one input."""
    seconds: dict[str, list[float]] = {name: [] for name in detectors}
    for _ in range(_ROUNDS):
        for name, detector in detectors.items():
            shape = 1, detector.card.bands.channels, detector.size, detector.size
            images, started = torch.rand(shape, device=detector.device), perf_counter()
            with detector.network.in_its_precision():
                detector.model.propose(images)[1].cpu()  # which waits for a GPU
            seconds[name].append(perf_counter() - started)
    return {name: 1000 * median(own[1:]) for name, own in seconds.items()}
