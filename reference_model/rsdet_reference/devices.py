"""The `device` and `precision` options, and what a machine can do."""

import ctypes
import math
import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from rsdet_reference.config import Precision
from rsdet_reference.console import say
from rsdet_reference.errors import InputError

HALF_TYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a CUDA GPU that torch can run on, and else the CPU."""
    if name is None:
        return _default_device() if torch.cuda.is_available() else torch.device("cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.cuda.is_available():
        present.append("cuda")
    if str(name) not in present:
        raise InputError(f"device {str(name)!r} is not available; use one of {', '.join(present)}")
    if (device := torch.device(name)).type == "cuda" and (cause := _lacks_kernels(device)):
        raise InputError(f"{cause}, or pass --device cpu")
    return device


def pick_precision(precision: Precision | None, device: torch.device) -> Precision:
    """By default half precision wherever the hardware has it."""
    without_bf16: Precision = "16-mixed" if device.type == "cuda" else "32-true"
    return precision or ("bf16-mixed" if has_native_bf16(device) else without_bf16)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # since torch 2.5


def usable_cpus() -> int:
    """A job queue or a container may allow far fewer than the machine has."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # without a limit it says "max"
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        count = min(count or 1, math.ceil(quota / period))
    return count or 1


def keep_freed_memory() -> None:
    """glibc would return a pass's maps to the system, and fault each page in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        for trim_or_map_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_map_threshold, 2**30)


@cache
def _default_device() -> torch.device:
    if cause := _lacks_kernels(torch.device("cuda")):
        say(f"Using the CPU, since {cause}.")
    return torch.device("cpu" if cause else "cuda")


def _lacks_kernels(device: torch.device) -> str | None:
    """Machine code serves the later GPUs of its generation, and PTX every later one."""
    own = torch.cuda.get_device_capability(device)
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, major, minor in builds:
        if (int(major), int(minor)) <= own and (kind == "compute" or int(major) == own[0]):
            return None
    name = f"{torch.cuda.get_device_name(device)} (sm_{own[0]}{own[1]})"
    cause = f"this build of torch has no kernels for the {name}; install one from pytorch.org"
    return cause if builds else None  # ROCm's have other names
