"""Running an exported file in place of a PyTorch model."""

import json
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdet_reference.boxes import Detections
from rsdet_reference.errors import InputError
from rsdet_reference.models.base import Proposer
from rsdet_reference.models.own_blocks import own_parts
from rsdet_reference.models.weights import METADATA_KEY, WEIGHTS_NAME, ModelCard

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}

_Run = Callable[[np.ndarray], Sequence[np.ndarray]]


def export_files(folder: Path) -> list[Path]:
    """The names that `export` gives by default."""
    return [folder / f"model{kind}{end}" for kind in ("", "-int8") for end in SUFFIXES.values()]


def find_export(path: Path) -> Path | None:
    """The path itself if it names an exported file, or the one in a folder without weights."""
    if not path.is_dir():
        return path if path.suffix.lower() in SUFFIXES.values() else None
    found = next((file for file in export_files(path) if file.exists()), None)
    return None if (path / WEIGHTS_NAME).exists() else found


def import_runtime(name: str) -> Any:
    # OpenVINO and NNCF report their use to their maker, unless they find this package missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs the 'export' extra ({error.name} is missing): "
            'run pip install ".[export]" in a clone of rsdet-blocks'
        ) from error


class ExportedModel(Proposer):
    """The network runs on the CPU, in the file's runtime. All around it is the model's own."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} does not exist; give a file that rsdet export wrote")
        try:
            self._run, card = (_onnx if path.suffix.lower() == ".onnx" else _openvino)(path)
        except InputError:
            raise
        except Exception as error:  # the runtimes' errors have no common base
            cause = " ".join(str(error).split())[-200:]
            raise InputError(f"{path} is damaged, or not from rsdet export: {cause}") from error
        self.card = ModelCard.from_json(card, path)
        with torch.device("meta"):
            # The graph holds the user's own blocks, so their code is not needed.
            stock = {k: k == "backbone" and "resnet18" for k in own_parts(self.card.config)}
            self._model = self.card.build(**stock)
        self.config, self.default_threshold = self._model.config, self._model.default_threshold
        self.takes_any_shape = self._model.takes_any_shape

    def input_shape(self, height: int, width: int, size: int) -> tuple[int, int]:
        return self._model.input_shape(height, width, size)

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        boxes, scores = self._run(images.contiguous().numpy())
        return torch.from_numpy(boxes), torch.from_numpy(scores)

    def choose(self, boxes: Tensor, scores: Tensor, threshold: float | None) -> Detections:
        return self._model.choose(boxes, scores, threshold)


def _onnx(path: Path) -> tuple[_Run, str]:
    session = onnx_session(str(path))
    card = session.get_modelmeta().custom_metadata_map[METADATA_KEY]
    return lambda images: session.run(None, {"images": images}), card


def onnx_session(graph: str | bytes) -> Any:
    runtime = import_runtime("onnxruntime")
    runtime.disable_telemetry_events()  # for Windows, and for a host that imported it before us
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Spinning threads would take the cores from the resizing and decoding between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])


@cache
def openvino_core() -> Any:
    """One for all. Two that end out of turn leave a freed signal stack, and any signal kills."""
    return import_runtime("openvino").Core()


def _openvino(path: Path) -> tuple[_Run, str]:
    model = openvino_core().read_model(path)
    card = model.get_rt_info(METADATA_KEY).astype(str)
    side = json.loads(card)["size"]

    @cache
    def compiled(full: bool) -> Any:
        own = model.clone()
        if full:  # fixed sides are faster, and most inputs have these
            own.reshape([1, model.input().partial_shape[1].get_length(), side, side])
        return compile_openvino(own)

    def run(images: np.ndarray) -> list[np.ndarray]:
        network = compiled(images.shape[2:] == (side, side))
        results = [network(image[None]).to_tuple() for image in images]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    return run, card


def compile_openvino(model: Any, **settings: object) -> Any:
    """For a batch of 1, which is faster than for a free batch size."""
    shape = model.input().get_partial_shape()
    shape[0] = 1
    model.reshape(shape)
    # A newer CPU would otherwise compute in bf16, and give other boxes than were checked.
    settings |= {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    return openvino_core().compile_model(model, "CPU", settings)
