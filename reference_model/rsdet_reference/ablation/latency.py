"""Timing an ablation's models in turn, so that a change in the machine's speed touches all."""

from collections.abc import Mapping
from statistics import quantiles
from time import perf_counter

import torch

from rsdet_reference.inference import Detector

_ROUNDS = 30  # the first warms up


@torch.no_grad()
def latencies(detectors: Mapping[str, Detector]) -> dict[str, tuple[float, float]]:
    """The median milliseconds of each fused model for one input, and the interquartile range."""
    seconds: dict[str, list[float]] = {name: [] for name in detectors}
    for _ in range(_ROUNDS):
        for name, detector in detectors.items():
            shape = 1, detector.card.bands.channels, detector.size, detector.size
            images, started = torch.rand(shape, device=detector.device), perf_counter()
            with detector.network.in_its_precision():
                detector.model.propose(images)[1].cpu()  # which waits for a GPU
            seconds[name].append(perf_counter() - started)
    quartiles = {name: quantiles(own[1:], method="inclusive") for name, own in seconds.items()}
    return {k: (1000 * median, 1000 * (high - low)) for k, (low, median, high) in quartiles.items()}
