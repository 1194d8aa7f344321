"""From the options that a user gave to all the settings of a run."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from rsdet_reference.config import DataOptions, ReadingOptions, Recipe, TrainOptions
from rsdet_reference.config.flags import TYPES
from rsdet_reference.config.groups import given
from rsdet_reference.config.models import PLACES
from rsdet_reference.config.recipe import LENGTHS
from rsdet_reference.config.run_options import RunOptions
from rsdet_reference.data import Dataset, read_dataset
from rsdet_reference.errors import InputError
from rsdet_reference.models.detr.published import REPOSITORIES
from rsdet_reference.models.own_blocks import modules_of, require_trust
from rsdet_reference.models.presets import find_preset, model_config
from rsdet_reference.models.starting_weights import card_of, default_init
from rsdet_reference.models.weights import ModelCard

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings(DataOptions):
    model: str
    model_options: dict[str, Any]
    init: str
    recipe_name: str
    recipe: Recipe

    @classmethod
    def from_options(cls, options: RunOptions) -> "Settings":
        what, changes = options.training, options.model_changes
        if what.model is None and (earlier := card_of(what.init or "none")):
            model, changes = earlier.model, _changes_to(earlier, options)
        else:
            model = what.model or _default_model(what, changes)
        recipes = find_preset(model).recipes
        model_config(model, **changes)  # fails now, and not after a download
        return cls(
            model=model,
            model_options=changes,
            init=what.init or default_init(model, changes.get("backbone")),
            recipe_name=what.recipe,
            recipe=replace(recipes[what.recipe], **options.recipe_changes),
            **options.of(DataOptions),
        )

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> "Settings":
        as_recipe: dict[str, Any] = {"recipe": Recipe(**saved["recipe"])}
        return cls(**saved | as_recipe)

    def resumed(self, options: RunOptions) -> "Settings":
        """The settings of a run that goes on. Options may repeat them, or change its length."""
        started = asdict(model_config(self.model)) | self.as_options()
        asked = options.of(TrainOptions, Recipe, DataOptions) | options.model_changes
        # How the labels are read may be said now. They must still come out the same.
        added = {k: v for k, v in options.of(ReadingOptions).items() if started.get(k) is None}
        for name, value in asked.items():
            if name not in (*LENGTHS, *added) and value != json.loads(
                json.dumps(started.get(name))
            ):
                raise InputError(
                    f"this run was started with {name}={started.get(name)}, not {value}; "
                    "leave that option out, or start a new run"
                )
        return replace(self, recipe=replace(self.recipe, **options.length), **added)

    def as_options(self) -> dict[str, Any]:
        """The options that repeat this run."""
        what = TrainOptions(model=self.model, init=self.init, recipe=self.recipe_name)  # type: ignore[arg-type]
        return asdict(what) | self.model_options | asdict(self.recipe) | given(self, DataOptions)

    def read(self, path: PathLike, **changes: Any) -> Dataset:
        names = ("format", "holdout", "negatives", *given(self, ReadingOptions))
        return read_dataset(path, **{name: getattr(self, name) for name in names} | changes)


def _default_model(what: TrainOptions, changes: dict[str, Any]) -> str:
    """Ours on every device, unless the options speak of the paper's."""
    published = what.init in REPOSITORIES or Path(what.init or "none").is_file()
    papers = what.recipe == "paper" or published or changes.keys() & PLACES
    return "orsso-detr" if papers else "aerial-detr"


def _changes_to(earlier: ModelCard, options: RunOptions) -> dict[str, Any]:
    """What makes the preset the earlier run's model, and over that what the options change."""
    config, preset = model_config(earlier.model, **earlier.config), model_config(earlier.model)
    own = {k: v for k, v in earlier.config.items() if getattr(config, k) != getattr(preset, k)}
    changes = {k: v for k, v in own.items() if k in TYPES} | options.model_changes
    trusted = [*(options.machine.trust or ()), *modules_of(options.model_changes)]
    require_trust(changes, trusted, options.training.init)
    return changes


def fingerprint(data: Dataset, oriented: bool) -> str:
    """Changes with the classes, training labels or their split, but not if the folder moves."""
    digest = hashlib.sha256(repr(data.class_names).encode())
    for sample in (*data.split("train"), *data.split("val")):
        facts = (
            sample.path.name,
            sample.split,
            (sample.as_oriented() if oriented else sample).objects.as_lists(),
        )
        digest.update(repr(facts).encode())
    return digest.hexdigest()
