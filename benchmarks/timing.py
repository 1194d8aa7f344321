"""Timing rivals in turn, so that a change in the machine's speed touches them all alike."""

import time
from collections.abc import Callable, Hashable, Mapping
from statistics import quantiles
from typing import TypeVar

import torch

Key = TypeVar("Key", bound=Hashable)
Timing = dict[str, float]


def race(
    calls: Mapping[Key, Callable[[], object]], repeats: int, device: torch.device, in_a_row: int = 1
) -> dict[Key, Timing]:
    """For each call the median milliseconds, their interquartile range, and CUDA's peak memory."""
    cuda = device.type == "cuda"
    for _ in range(10 if cuda else 1):  # warm-up
        for call in calls.values():
            call()
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(repeats):
        for key, call in calls.items():
            samples[key].append(
                _cuda_milliseconds(call, in_a_row) if cuda else _cpu_milliseconds(call)
            )

    timings = {}
    for key, values in samples.items():
        low, median, high = quantiles(values, n=4, method="inclusive")
        timings[key] = {"median_ms": round(median, 4), "iqr_ms": round(high - low, 4)}
        timings[key]["least_ms"] = round(min(values), 4)
        if cuda:
            timings[key]["peak_mib"] = round(_peak_bytes(calls[key]) / 2**20, 1)
    return timings


def _cpu_milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def _cuda_milliseconds(call: Callable[[], object], times: int) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    for _ in range(times):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / times


def _peak_bytes(call: Callable[[], object]) -> int:
    """Beyond the weights and inputs, which are held already."""
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - held
