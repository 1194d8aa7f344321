"""The weights file: tensors, and all else that prediction needs, in one safetensors file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rsdet_reference.errors import InputError
from rsdet_reference.files import replacing
from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.presets import build_model

FORMAT_VERSION = 1
WEIGHTS_NAME = "model.safetensors"
_METADATA_KEY = "rsdet"


@dataclass(frozen=True)
class ModelCard:
    """What a weights file says about itself."""

    model: str
    config: dict[str, Any]
    class_names: list[str]
    class_ids: list[int]  # the dataset's own id for each class
    size: int
    init: str
    holdout: bool  # whether training kept some images aside for validation

    def build(self, **options: Any) -> DetectionModel:
        return build_model(self.model, **(self.config | options))


def save_weights(path: Path, model: DetectionModel, card: ModelCard) -> None:
    tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    metadata = json.dumps({"format_version": FORMAT_VERSION, **asdict(card)})
    with replacing(path) as partial:
        save_file(tensors, partial, {_METADATA_KEY: metadata})


def read_weights(path: Path) -> tuple[dict[str, Tensor], ModelCard | None]:
    """Read a safetensors file, or the one in a run's folder. Only ours have a card."""
    if path.is_dir():
        path = path / WEIGHTS_NAME
    if not path.is_file():
        raise InputError(f"{path} does not exist; give the {WEIGHTS_NAME} of a training run")
    try:
        with safe_open(path, "pt") as file:
            metadata = (file.metadata() or {}).get(_METADATA_KEY)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}); "
            f"give the {WEIGHTS_NAME} of a training run"
        ) from error
    if metadata is None:
        return tensors, None
    card = json.loads(metadata)
    check_version(path, card.pop("format_version"), FORMAT_VERSION)
    return tensors, ModelCard(**card)


def load_model(path: Path, **options: Any) -> tuple[DetectionModel, ModelCard]:
    tensors, card = read_weights(path)
    if card is None:
        raise InputError(f"{path} was not written by rsdet train; it can only serve as its --init")
    model = card.build(**options)
    model.load_state_dict(tensors)
    return model, card


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}; "
            "upgrade rsdet-blocks"
        )
