"""The weights file: tensors, and all else that prediction needs, in one safetensors file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from rsdet_reference.errors import InputError
from rsdet_reference.files import replacing
from rsdet_reference.imagery import RGB, Bands
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.own_blocks import require_trust
from rsdet_reference.models.presets import build_model

FORMAT_VERSION = 4
WEIGHTS_NAME = "model.safetensors"
METADATA_KEY = "rsdet"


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
    bands: Bands = RGB
    scale: Scale | None = None  # None resizes every image whole
    split: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)  # image hashes
    threshold: float | None = None  # the best for all classes; None is the family's default
    named_splits: Sequence[str] | None = None  # as the user gave them
    thresholds: Sequence[float] | None = None  # for each class, where its count is unbiased

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> "ModelCard":
        """From `asdict`. Version 1 ends at `holdout`, and the defaults say what it did."""
        saved = dict(saved)
        if tiling := saved.pop("tiling", None):  # version 2
            saved["scale"] = {"tile": tiling["tile"], "most": [tiling["whole_up_to"]] * 2}
        scale = saved.get("scale") and Scale(**saved["scale"])
        return replace(cls(**saved), bands=Bands(**saved.get("bands", {})), scale=scale)

    @classmethod
    def from_json(cls, text: str, path: Path) -> "ModelCard":
        saved = json.loads(text)
        check_version(path, saved.pop("format_version"), FORMAT_VERSION)
        return cls.from_saved(saved)

    def as_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})

    def resized(self, size: int) -> "ModelCard":
        return replace(self, size=size, scale=self.scale and self.scale.resized(self.size, size))

    def build(self, **options: Any) -> DetectionModel:
        return build_model(self.model, **(self.config | options))


def save_weights(path: Path, model: DetectionModel, card: ModelCard) -> None:
    tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    with replacing(path) as partial:
        # save_file would make a file that only its owner can read.
        partial.write_bytes(save(tensors, {METADATA_KEY: card.as_json()}))


def weights_file(path: Path) -> Path:
    return path / WEIGHTS_NAME if path.is_dir() else path


def read_weights(path: Path, card_only: bool = False) -> tuple[dict[str, Tensor], ModelCard | None]:
    """Read a safetensors file, or the one in a run's folder. Only ours have a card."""
    if not (path := weights_file(path)).is_file():
        raise InputError(f"{path} does not exist; give the {WEIGHTS_NAME} of a training run")
    try:
        with safe_open(path, "pt") as file:
            metadata = (file.metadata() or {}).get(METADATA_KEY)
            tensors = {name: file.get_tensor(name) for name in ([] if card_only else file.keys())}
    except SafetensorError as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}); "
            f"give the {WEIGHTS_NAME} of a training run"
        ) from error
    return tensors, ModelCard.from_json(metadata, path) if metadata else None


def load_model(
    path: Path, queries: int | None = None, trusted: Sequence[str] | None = None
) -> tuple[DetectionModel, ModelCard]:
    tensors, card = read_weights(path)
    if card is None:
        raise InputError(f"{path} was not written by rsdet train; it can only serve as its --init")
    require_trust(card.config, trusted, path)
    model = card.build(queries=queries) if queries else card.build()
    model.load_state_dict(tensors)
    return model, card


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {newest}; "
            "upgrade rsdet-blocks"
        )
