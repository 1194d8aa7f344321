"""The CUDA tests and benchmarks, within eight minutes, with whatever is installed."""

import argparse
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
PYTEST, CUDA_TESTS = "pytest hypothesis", "-m pytest -q -k cuda tests"
RIVALS = "benchmarks/rivals.py --out benchmarks/results/cuda"
# What each needs, its most seconds, and its arguments. The kernels' checks come before any timing,
# and what waits for a compiler comes last.
JOBS = [
    (f"{PYTEST} triton", 120, "-m pytest -q tests/kernels/checks.py -k not(compile)"),
    ("", 120, f"{RIVALS}-rivals.json --only blocks condconv detector training"),
    ("", 80, f"{RIVALS}-dyt.json --only dyt"),
    (PYTEST, 120, f"{CUDA_TESTS}/blocks/test_contract.py tests/blocks/test_dyt.py"),
    (f"{PYTEST} {MODELS}", 40, f"{CUDA_TESTS}/reference/models/test_interface.py"),
    (f"{PYTEST} {TRAINING}", 40, f"{CUDA_TESTS}/reference/training/test_trainer.py"),
    (f"fvcore {MODELS}", 90, "benchmarks/run.py --repeats 10 --out benchmarks/results/cuda.json"),
    (f"{PYTEST} triton", 90, "-m pytest -q tests/kernels/checks.py -k compile"),
    (f"{PYTEST} onnx onnxruntime", 200, f"{CUDA_TESTS}/blocks/test_contract_graphs.py"),
]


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
    argparse.ArgumentParser(description=__doc__).parse_args()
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
