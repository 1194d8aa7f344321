"""The `device` option."""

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
