"""The CUDA tests and benchmarks, within eight minutes, with whatever is installed."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from report import missing_packages

ROOT = Path(__file__).parents[1]
SOURCES = [str(ROOT / "src"), str(ROOT / "reference_model")]
SECONDS = 470
MODELS, TRAINING = "rsdet_reference.models", "rsdet_reference.training"
PYTEST, CUDA_TESTS = "pytest hypothesis", "-m pytest -q -k cuda tests"
# What each needs, its most seconds, its arguments, and the file that it writes. The blocks' timings
# come first, as they need torch alone, and what waits for a compiler comes last.
JOBS = [
    ("", 120, "benchmarks/sweep.py --cells 6 --seconds 0.05", "sweep"),
    ("", 60, "benchmarks/rivals.py --only blocks", "blocks"),
    ("", 80, "benchmarks/rivals.py --only dyt", "dyt"),
    (f"{PYTEST} triton", 120, "-m pytest -q tests/kernels/checks.py -k not(compile)", ""),
    (PYTEST, 120, f"{CUDA_TESTS}/blocks/test_contract.py tests/blocks/test_dyt.py", ""),
    (MODELS, 90, "benchmarks/rivals.py --only detector training", "detectors"),
    (f"{PYTEST} {MODELS}", 40, f"{CUDA_TESTS}/reference/models/test_interface.py", ""),
    (f"{PYTEST} {TRAINING}", 40, f"{CUDA_TESTS}/reference/training/test_trainer.py", ""),
    (f"fvcore {MODELS}", 90, "benchmarks/run.py --repeats 10", "layers"),
    (f"{PYTEST} triton", 90, "-m pytest -q tests/kernels/checks.py -k compile", ""),
    (f"{PYTEST} onnx onnxruntime", 200, f"{CUDA_TESTS}/blocks/test_contract_graphs.py", ""),
]


def run(needs: str, seconds: float, arguments: list[str]) -> str:
    if missing := missing_packages(*needs.split()):
        return f"left out, without {', '.join(sorted(missing))}"
    paths = os.pathsep.join([*SOURCES, os.environ.get("PYTHONPATH", "")])
    offline = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, *arguments]
    try:
        status = subprocess.run(command, cwd=ROOT, env=offline, timeout=max(0, seconds)).returncode
    except subprocess.TimeoutExpired:
        return "out of time"
    return "failed" if status else "done"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"), help="the results' folder")
    out = parser.parse_args().out.resolve()
    if not torch.cuda.is_available():
        sys.exit(f"{sys.executable} sees no CUDA GPU; name another with make gpu PYTHON=…")
    out.mkdir(parents=True, exist_ok=True)
    sys.path[1:1] = SOURCES
    end, lines = time.monotonic() + SECONDS, []
    for needs, most, job, result in JOBS:
        arguments = job.split() + ["--out", str(out / f"{result}.json")] * bool(result)
        lines.append(f"{run(needs, min(most, end - time.monotonic()), arguments)}: python {job}")
        (out / "jobs.txt").write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")
    sys.exit(any(line.startswith(("failed", "out of time")) for line in lines))


if __name__ == "__main__":
    main()
