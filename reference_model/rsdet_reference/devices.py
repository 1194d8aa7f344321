"""The `device` option, and what a CPU can do."""

import ctypes
import platform

import torch

from rsdet_reference.errors import InputError


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or by default a CUDA GPU if there is one, and else the CPU."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.cuda.is_available():
        present.append("cuda")
    if str(name) not in present:
        raise InputError(f"device {str(name)!r} is not available; use one of {', '.join(present)}")
    return torch.device(name)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # since torch 2.5


def keep_freed_memory() -> None:
    """glibc would return a step's maps to the system, and fault each page in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        for trim_or_map_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_map_threshold, 2**30)
