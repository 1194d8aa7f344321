"""From the options that a user gave to all the settings of a run."""

import hashlib
import os
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np

from rsdet_reference.config import (
    Format,
    LabelSize,
    ReadingOptions,
    Recipe,
    TrainOptions,
    check_sides,
)
from rsdet_reference.data import Dataset, read_dataset
from rsdet_reference.data.given_split import as_texts
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.models.presets import find_preset, model_config
from rsdet_reference.models.starting_weights import default_init

PathLike = str | os.PathLike[str]

_LENGTHS = ("epochs", "minutes")
_RECIPE_OPTIONS = ("size", "batch", "lr", "seed")


@dataclass(frozen=True)
class Settings:
    model: str
    model_options: dict[str, Any]
    init: str
    recipe_name: str
    recipe: Recipe
    holdout: bool
    negatives: bool
    format: Format | None = None
    tile: int | None = None
    bands: list[int] | None = None
    splits: list[str] | None = None
    label_size: LabelSize | None = None

    def __post_init__(self) -> None:
        require_at_least(32, tile=self.tile or None)
        check_sides(self.recipe.size, self.tile)

    def read(self, path: PathLike, **changes: Any) -> Dataset:
        names = ("format", "splits", "label_size", "holdout", "negatives")
        return read_dataset(path, **{name: getattr(self, name) for name in names} | changes)

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Settings":
        model = options.get("model", "orsso-detr")
        preset = find_preset(model)
        recipe_name = options.get("recipe", "default")
        if recipe_name not in preset.recipes:
            raise InputError(f"recipe must be {' or '.join(preset.recipes)}, got {recipe_name!r}")
        changes = {name: options[name] for name in _RECIPE_OPTIONS if name in options}
        changes |= _length(options)
        own = {field.name for field in (*fields(TrainOptions), *fields(ReadingOptions))}
        model_options = {name: value for name, value in options.items() if name not in own}
        model_config(model, **model_options)  # fails now, and not after a download
        return cls(
            model,
            model_options,
            str(options.get("init") or default_init(model, model_options.get("backbone"))),
            recipe_name,
            replace(preset.recipes[recipe_name], **changes),
            options.get("holdout", False),
            options.get("negatives", False),
            *(options.get(name) for name in ("format", "tile", "bands", "splits", "label_size")),
        )

    @classmethod
    def from_saved(cls, saved: dict[str, Any], options: dict[str, Any]) -> "Settings":
        """The settings of a run that goes on. Options may repeat them, or change its length."""
        as_recipe: dict[str, Any] = {"recipe": Recipe(**saved["recipe"])}
        settings = cls(**saved | as_recipe)
        started_with = (
            asdict(model_config(settings.model, **settings.model_options))
            | saved
            | saved["recipe"]
            | {"recipe": settings.recipe_name}
        )
        for name, value in options.items():
            if name not in _LENGTHS and str(value) != str(started_with.get(name)):
                raise InputError(
                    f"this run was started with {name}={started_with.get(name)}, not {value}; "
                    "leave that option out, or start a new run"
                )
        return replace(settings, recipe=replace(settings.recipe, **_length(options)))


def _length(options: dict[str, Any]) -> dict[str, Any]:
    """Epochs or minutes, if given alone, take the place of the other."""
    return {name: options.get(name) for name in _LENGTHS} if options.keys() & _LENGTHS else {}


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, as plain Python values, which a checkpoint can hold."""
    options = options | {"splits": as_texts(options.get("splits"))}
    return {
        name: np.asarray(value).tolist() if isinstance(value, np.generic | tuple) else value
        for name, value in options.items()
        if value is not None
    }


def fingerprint(data: Dataset) -> str:
    """Changes with the classes, training labels or their split, but not if the folder moves."""
    digest = hashlib.sha256(repr(data.class_names).encode())
    for sample in (*data.split("train"), *data.split("val")):
        facts = sample.path.name, sample.split, [part.tolist() for part in sample.objects]
        digest.update(repr(facts).encode())
    return digest.hexdigest()
