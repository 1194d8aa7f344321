"""A benchmark's results as JSON, with the hardware and the versions."""

import json
import platform
import re
from functools import cache
from importlib import import_module
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

FORMAT_VERSION = 1
_providers = cache(packages_distributions)  # which reads every installed package


def missing_packages(*modules: str) -> set[str]:
    """Which of these packages are not installed, and what a module of this project lacks."""
    missing = set()
    for module in modules:
        try:
            if not (import_module if module.startswith("rsdet") else find_spec)(module):
                missing.add(module)
        except ModuleNotFoundError as error:
            missing.add(str(error.name).partition(".")[0])
    return missing


def hardware_of(device: torch.device) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": named[1] if named else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "system": f"{platform.system()} {platform.machine()}",
    }


def describe(hardware: dict[str, Any], torch_version: str) -> str:
    threads = f"{hardware['threads']} thread{'s' * (hardware['threads'] > 1)}"
    cpu = f"{hardware['cpu']} ({hardware['instructions']}), with {threads}"
    return f"Measured on {hardware['gpu'] or cpu} and torch {torch_version}."


def hardware_line(device: torch.device) -> str:
    return describe(hardware_of(device), torch.__version__)


def save_report(path: Path, results: dict[str, Any], device: torch.device, *packages: str) -> str:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    providers = _providers()  # such as onnxruntime-gpu for onnxruntime
    versions |= {name: version(providers[name][0]) for name in packages if name in providers}
    report = {
        "format_version": FORMAT_VERSION,
        "hardware": hardware_of(device),
        "versions": versions,
    }
    text = json.dumps(report | results, indent=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    return text


def shown_time(row: dict[str, Any], mode: str) -> str:
    """The milliseconds of a row of `run.py`, with their ratio to its baseline's."""
    ms = row[mode]["median_ms"]
    text = f"{ms:.{2 if ms < 10 else 1 if ms < 100 else 0}f}"
    if "baseline" not in row:
        return text
    ratio, mark = row["time_over_baseline"][mode], "~" * (mode in row["within_noise"])
    return f"{text} ({mark}{ratio:.{2 if ratio < 10 else 0}f}×)"


def peak_gib() -> float | None:
    """The most memory that this process has held, on Linux. `getrusage` would count its parent."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return round(int(found[1]) / 2**20, 2) if found else None
