"""The papers' detectors, to train, score and read. Needs the `reference` extra."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rsdet_reference.ablation import ablate, compare_results, draw_activations
    from rsdet_reference.boxes import Detections
    from rsdet_reference.data import download, read_dataset
    from rsdet_reference.data.check import check_dataset
    from rsdet_reference.demo import run_demo
    from rsdet_reference.errors import InputError
    from rsdet_reference.evaluation.evaluate import evaluate, score_detections
    from rsdet_reference.exporting import export
    from rsdet_reference.inference import Detector, predict_files, scan
    from rsdet_reference.models import build_model
    from rsdet_reference.models.info import model_info
    from rsdet_reference.training import train

# ONNX Runtime reports its use to its maker, unless it finds this set when it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Detections",
    "Detector",
    "InputError",
    "ablate",
    "build_model",
    "check_dataset",
    "compare_results",
    "download",
    "draw_activations",
    "evaluate",
    "export",
    "model_info",
    "predict_files",
    "read_dataset",
    "run_demo",
    "scan",
    "score_detections",
    "train",
]

_HOMES = {
    "Detections": "boxes",
    "Detector": "inference",
    "InputError": "errors",
    "ablate": "ablation",
    "build_model": "models",
    "check_dataset": "data.check",
    "compare_results": "ablation",
    "download": "data",
    "draw_activations": "ablation",
    "evaluate": "evaluation",
    "export": "exporting",
    "model_info": "models.info",
    "predict_files": "inference",
    "read_dataset": "data",
    "run_demo": "demo",
    "scan": "inference",
    "score_detections": "evaluation",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `rsdet` can start without the extra and name it.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
