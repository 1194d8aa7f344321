"""The CUDA tests and benchmarks, within eight minutes, with whatever is installed."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
SECONDS = 470
MODELS = "timm scipy rich safetensors huggingface_hub"
TRAINING = f"{MODELS} lightning_fabric faster_coco_eval matplotlib yaml"
TESTS = "-m pytest -q -p no:cacheprovider"
# What each needs, its most seconds, and its arguments. The kernels' checks come before any timing.
JOBS = [
    ("pytest hypothesis triton", 90, f"{TESTS} tests/kernels/checks.py"),
    ("", 170, "benchmarks/rivals.py --out benchmarks/results/cuda-rivals.json"),
    ("pytest hypothesis", 90, f"{TESTS} -k cuda tests/blocks/test_contract.py tests/blocks/test_dyt.py"),
    (f"pytest hypothesis {MODELS}", 40, f"{TESTS} -k cuda tests/reference/models/test_interface.py"),
    (f"pytest hypothesis {TRAINING}", 40, f"{TESTS} -k cuda tests/reference/training/test_trainer.py"),
    (f"fvcore {MODELS}", 90, "benchmarks/run.py --repeats 10 --out benchmarks/results/cuda.json"),
    ("pytest hypothesis onnx onnxruntime", 200, f"{TESTS} -k cuda tests/blocks/test_contract_graphs.py"),
]  # fmt: skip


def run(needs: str, seconds: float, arguments: str) -> str:
    if missing := [name for name in needs.split() if find_spec(name) is None]:
        return f"left out, without {', '.join(missing)}"
    paths = [str(ROOT / "src"), str(ROOT / "reference_model"), os.environ.get("PYTHONPATH", "")]
    offline = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, *arguments.split()]
    try:
        status = subprocess.run(command, cwd=ROOT, env=offline, timeout=max(0, seconds)).returncode
    except subprocess.TimeoutExpired:
        return "out of time"
    return "failed" if status else "done"


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"{sys.executable} sees no CUDA GPU; name another with make gpu PYTHON=…")
    end = time.monotonic() + SECONDS
    outcomes = [run(needs, min(most, end - time.monotonic()), job) for needs, most, job in JOBS]
    lines = [f"{outcome}: python {job[2]}" for outcome, job in zip(outcomes, JOBS, strict=True)]
    (ROOT / "benchmarks/results/cuda-jobs.txt").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")
    sys.exit(bool({"failed", "out of time"} & set(outcomes)))


if __name__ == "__main__":
    main()
