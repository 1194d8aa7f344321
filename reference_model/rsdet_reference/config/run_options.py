"""What a user asks of a run, by flags, keywords or a TOML file, checked by each type."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rsdet_reference.config.flags import TYPES
from rsdet_reference.config.groups import MachineOptions, TrainOptions, as_pairs, name_of
from rsdet_reference.config.models import BlockChoice, BlockOptions, DetrConfig, YoloConfig
from rsdet_reference.config.recipe import LENGTHS, Recipe
from rsdet_reference.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1


@dataclass(frozen=True)
class RunOptions:
    """The options that were given. The model and its recipe supply the others."""

    given: Mapping[str, Any]

    def of(self, *groups: type) -> dict[str, Any]:
        """Those that are fields of these classes."""
        names = (own.name for group in groups for own in fields(group))
        return {name: self.given[name] for name in names if name in self.given}

    def changed(self, **named: object) -> "RunOptions":
        """With other values for some options. None takes one back."""
        kept = {name: value for name, value in self.given.items() if name not in named}
        return RunOptions(kept | _checked(named))

    @property
    def training(self) -> TrainOptions:
        return TrainOptions(**self.of(TrainOptions))

    @property
    def machine(self) -> MachineOptions:
        return MachineOptions(**self.of(MachineOptions))

    @property
    def blocks(self) -> list[tuple[str, str]]:
        return BlockOptions(**self.of(BlockOptions)).by_place()

    @property
    def model_changes(self) -> dict[str, Any]:
        if len(blocks := dict(self.blocks)) < len(self.blocks):
            raise InputError("--block names one place twice; rsdet ablate compares several blocks")
        return self.of(DetrConfig, YoloConfig) | blocks

    @property
    def recipe_changes(self) -> dict[str, Any]:
        return self.length | self.of(Recipe)

    @property
    def length(self) -> dict[str, Any]:
        """Epochs, minutes or steps, if any is given, take the place of all three."""
        return {name: self.given.get(name) for name in LENGTHS if self.given.keys() & LENGTHS}


def run_options(
    options: RunOptions | None = None, config: str | os.PathLike[str] | None = None, **named: object
) -> RunOptions:
    """Named options win over `options`, and those over the file `config`."""
    asked = RunOptions({**(options.given if options else {}), **_checked(named)})
    try:
        from_file = _checked(_read_toml(Path(config))) if config else {}
    except InputError as error:
        raise InputError(f"{config}: {error}") from None
    replaced = set(asked.length)
    if len({own["recipe"] for own in (from_file, asked.given) if "recipe" in own}) > 1:
        replaced |= {own.name for own in fields(Recipe)}  # which spell out the file's recipe
    return RunOptions({**{k: v for k, v in from_file.items() if k not in replaced}, **asked.given})


def as_toml(values: Mapping[str, Any]) -> str:
    """JSON writes strings, numbers and lists of them as TOML does."""
    values = {"format_version": FORMAT_VERSION, **values}
    pairs = ((k, json.dumps(v, ensure_ascii=False)) for k, v in values.items() if v is not None)
    return "".join(f"{name} = {text}\n" for name, text in pairs)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"this is not valid TOML in UTF-8: {error}") from error
    if values.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError("this has a newer format version; upgrade rsdet-blocks")
    return values


def _checked(values: Mapping[str, object]) -> dict[str, Any]:
    """As plain values of the declared types, which a checkpoint can hold."""
    checked = {}
    for name, value in values.items():
        if name not in TYPES:
            near = get_close_matches(name, TYPES, 1)
            raise InputError(f"there is no option {name!r}" + "".join(f"; try {n}" for n in near))
        if value is None:
            continue
        if TYPES[name] == Sequence[str] | None:
            value = as_pairs(value) if isinstance(value, Mapping) else value
            value = [value] if isinstance(value, str | os.PathLike) else value
        kind: Any = bool | str if TYPES[name] is BlockChoice else TYPES[name]
        try:
            valid = TypeAdapter(kind).validate_python(_plain(value), strict=True)
        except ValidationError as error:
            first = error.errors()[0]
            cause = "Input should have more values" if first["type"] == "missing" else first["msg"]
            raise InputError(f"{name}={value!r}: {cause}") from None
        checked[name] = list(valid) if isinstance(valid, tuple) else valid  # as JSON has it
    return checked


def _plain(value: Any) -> Any:
    """NumPy's numbers, paths, devices, classes and any collection as what they stand for."""
    value = value.tolist() if hasattr(value, "tolist") else name_of(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str | int | float | Mapping):
        return value
    return tuple(map(_plain, value)) if isinstance(value, Iterable) else str(value)
