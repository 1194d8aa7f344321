"""Accuracy and latency of our detectors beside Ultralytics' YOLO11, by one evaluator.

`train` trains a rival. `race` scores runs of either kind, and times them from file to boxes.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from matplotlib.figure import Figure
from report import save_report
from timing import race
from yolo_rivals import detect, load_rival, train_rival

from rsdet_reference import Detector, export, read_dataset
from rsdet_reference.boxes import Detections
from rsdet_reference.data import Dataset
from rsdet_reference.data.dataset import evenly_spread
from rsdet_reference.evaluation import score_detections
from rsdet_reference.inference.exported import import_runtime, openvino_core

RUNTIMES = ("PyTorch", "OpenVINO")
_TIMED_IMAGES = 10
Find = Callable[[Path], Detections]


def contestant(run: Path) -> tuple[Find, dict[str, Find]]:
    """What gives all candidates for scoring, and in each runtime what a user would call."""
    if (run / "model.safetensors").exists():
        ours = Detector.load(run, precision="32-true")  # as the rivals compute
        exported = Detector.load(export(run, format="openvino")["path"])
        return ours.candidates, dict(zip(RUNTIMES, (ours.predict, exported.predict), strict=True))
    size = yaml.safe_load((run / "args.yaml").read_text())["imgsz"]
    rival = load_rival(run / "weights/best.pt")
    folder = load_rival(run / "weights/best.pt").export(format="openvino", imgsz=size)
    sides = rival, load_rival(folder, task=rival.task)
    calls = [partial(detect, side, size=size, threshold=0.25) for side in sides]
    return partial(detect, rival, size=size, threshold=0.001), dict(
        zip(RUNTIMES, calls, strict=True)
    )


def level_openvino() -> None:
    """Ultralytics would take every core and, where the CPU has it, bf16. We compute in fp32."""
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    openvino_core().set_property("CPU", settings)
    import_runtime("openvino").Core = openvino_core


def rows_of(data: Dataset, split: Any, runs: list[Path]) -> Iterator[dict[str, Any]]:
    samples, entries = data.require_split(split), {run: contestant(run) for run in runs}
    timed = [sample.path for sample in evenly_spread(samples, _TIMED_IMAGES)]

    def on_all(find: Find) -> list[Detections]:
        return [find(path) for path in timed]

    calls = {
        (run, runtime): partial(on_all, find)
        for run, (_, by_runtime) in entries.items()
        for runtime, find in by_runtime.items()
    }
    times = race(calls, 5, torch.device("cpu"))
    for run, (candidates, _) in entries.items():
        found = [candidates(sample.path) for sample in samples]
        own = {name: round(times[run, name]["median_ms"] / len(timed), 1) for name in RUNTIMES}
        yield {
            "run": run.name,
            "ms": own,
            **score_detections(samples, found, len(data.class_names)),
        }


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, runtime in zip(figure.subplots(1, 2, sharey=True), RUNTIMES, strict=True):
        for row in rows:
            axes.plot(row["ms"][runtime], 100 * row["AP"], "o", label=row["run"])
        axes.set(xlabel=f"milliseconds from file to boxes, in {runtime}", xlim=(0, None))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("AP")
    figure.axes[1].legend(loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = parser.add_subparsers(dest="job", required=True)
    training, racing = jobs.add_parser("train"), jobs.add_parser("race")
    for job in (training, racing):
        job.add_argument("data", help="a dataset that rsdet reads")
        job.add_argument("--out", type=Path, required=True, help="a run's folder, or a JSON file")
    # By the epochs alone Ultralytics tells that a run is short, and then takes AdamW.
    training.add_argument("--epochs", type=int, default=10)
    training.add_argument("--minutes", type=float, help="in place of the epochs")
    training.add_argument("--size", type=int, default=608)
    training.add_argument("--oriented", action="store_true")
    training.add_argument("--backbone", help="a timm model in place of YOLO11's own")
    racing.add_argument("runs", type=Path, nargs="+")
    racing.add_argument("--split", choices=["val", "test"], default="test")
    options = parser.parse_args()

    data = read_dataset(options.data)
    if options.job == "train":
        length = {"epochs": options.epochs, "time": options.minutes and options.minutes / 60}
        train_rival(data, options.out, length, options.size, options.oriented, options.backbone)
        return
    level_openvino()
    rows = list(rows_of(data, options.split, options.runs))
    results = {"split": options.split, "runs": rows}
    save_report(options.out, results, torch.device("cpu"), "ultralytics", "openvino")
    plot(rows, options.out.with_suffix(".png"))
    print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
