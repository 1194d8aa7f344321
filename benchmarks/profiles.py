"""Where the time of our side of a contest goes, by operator."""

from collections import Counter, defaultdict
from typing import Any

import torch
from contest import Call

_SHOWN = 8


def torch_shares(call: Call) -> dict[str, float]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    return _largest({event.key: event.self_cpu_time_total for event in profile.key_averages()})


def openvino_shares(compiled: Any, inputs: dict[str, Any]) -> dict[str, float]:
    """`compiled` must count: PERF_COUNT."""
    request = compiled.create_infer_request()
    seconds: dict[str, float] = defaultdict(float)
    for _ in range(3):
        request.infer(inputs)
    for node in request.profiling_info:
        precision = node.exec_type.rpartition("_")[2].lower()
        seconds[f"{node.node_type}, {precision}"] += node.real_time.total_seconds()
    return _largest(seconds)


def _largest(times: dict[str, float]) -> dict[str, float]:
    return {
        name: round(time / sum(times.values()), 3)
        for name, time in Counter(times).most_common(_SHOWN)
    }
