"""The options of a run, from flags, Python or a TOML file, as changes to a model and its recipe.

`RunOptions` has every field of the groups and configs, and each is None until it is given.
"""

import inspect
import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclopts import Group, Parameter

from rsdet_reference.config.groups import DataOptions, MachineOptions, TrainOptions
from rsdet_reference.config.models import ADDITIONS, PLACES, BlockChoice, DetrConfig, YoloConfig
from rsdet_reference.config.recipe import Recipe
from rsdet_reference.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1
LENGTHS = ("epochs", "minutes", "steps")
_FROM_THE_DATA = ("num_classes", "in_channels")


@dataclass(frozen=True)
class _Blocks:
    """Parameters
    ----------
    block
        A block for a place, by its name here or as module:name, such as head=LSK fcm=mine:CBAM.
    """

    block: Sequence[str]


def _all_optional(name: str, groups: Mapping[type, str]) -> Any:
    """One dataclass with the fields and help of several, under a heading for each."""
    hints, helps = {}, []
    sections = {heading: Group(heading, sort_key=n) for n, heading in enumerate(groups.values())}
    for group, heading in groups.items():
        for own in (own for own in fields(group) if own.name not in _FROM_THE_DATA):
            kind = bool if own.type is BlockChoice else own.type  # on the command line
            hints[own.name] = Annotated[kind | None, Parameter(group=sections[heading])]  # type: ignore[operator]
        helps += [inspect.cleandoc(b.__doc__ or "").partition("-\n")[2] for b in group.__mro__]
    about = "What is left out comes from the model and its recipe.\n\nParameters\n----------\n"
    namespace = {"__doc__": about + "\n".join(filter(None, helps))}
    own_fields = [(key, hint, field(default=None)) for key, hint in hints.items()]
    made = make_dataclass(name, own_fields, namespace=namespace, frozen=True, kw_only=True)
    made.__module__ = __name__  # so that it can be pickled for other processes
    return made


_MODEL = dict.fromkeys((DetrConfig, YoloConfig, _Blocks), "Model")
_GROUPS = {TrainOptions: "Training", Recipe: "Recipe", DataOptions: "Dataset"}
_GROUPS = _GROUPS | _MODEL | {MachineOptions: "Machine"}
_TYPES = {own.name: own.type for group in _GROUPS for own in fields(group)}
ModelOptions: Any = _all_optional("ModelOptions", _MODEL)
RunOptions: Any = _all_optional("RunOptions", _GROUPS)


def run_options(
    options: Any = None, config: str | os.PathLike[str] | None = None, **named: Any
) -> Any:
    """Named options win over `options`, and those over the file `config`."""
    named = _checked(given(options) if options else {}) | _checked(named)
    try:
        from_file = _checked(_read_toml(Path(config))) if config else {}
    except InputError as error:
        raise InputError(f"{config}: {error}") from None
    replaced = set(LENGTHS if named.keys() & LENGTHS else ())  # any takes the place of all
    if "recipe" in named and from_file.get("recipe", named["recipe"]) != named["recipe"]:
        replaced |= {own.name for own in fields(Recipe)}  # which spell out the file's recipe
    from_file = {name: value for name, value in from_file.items() if name not in replaced}
    return RunOptions(**from_file | named)


def given(options: Any, *groups: type) -> dict[str, Any]:
    """The options that are set, or those of them that belong to some groups."""
    names = [own.name for group in groups or [options] for own in fields(group)]
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def own_blocks(options: Any) -> list[tuple[str, str]]:
    """Each --block as its place, and the module:name for it."""
    blocks = []
    for text in options.block or ():
        place, _, name = text.partition("=")
        if place not in (*PLACES, *ADDITIONS, "backbone") or not name:
            places = ", ".join((*PLACES, *ADDITIONS, "backbone"))
            raise InputError(
                f"--block takes PLACE=NAME or PLACE=module:name, for {places}; got {text!r}"
            )
        blocks.append((place, name))
    return blocks


def model_changes(options: Any) -> dict[str, Any]:
    blocks = own_blocks(options)
    if len(dict(blocks)) < len(blocks):
        raise InputError("--block names one place twice; rsdet ablate compares several blocks")
    return given(options, DetrConfig, YoloConfig) | dict(blocks)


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


def _checked(values: Mapping[str, Any]) -> dict[str, Any]:
    """As plain values of the declared types, which a checkpoint can hold."""
    checked = {}
    for name, value in values.items():
        if name not in RunOptions.__annotations__:
            near = get_close_matches(name, RunOptions.__annotations__, 1)
            raise InputError(f"there is no option {name!r}" + "".join(f"; try {n}" for n in near))
        if isinstance(value, Mapping) and name in ("splits", "block"):
            value = as_pairs(value)
        if value is not None:
            try:
                checked[name] = _as(_TYPES[name], value)
            except (OverflowError, TypeError, ValueError):
                raise InputError(
                    f"{name} must be {_described(_TYPES[name])}, got {value!r}"
                ) from None
    return checked


def as_pairs(mapping: Mapping[str, object]) -> list[str]:
    """As the command line has it: {"test": ["a", "b"]} is test=a test=b."""
    lists = {key: own if isinstance(own, list | tuple) else [own] for key, own in mapping.items()}
    return [f"{key}={_name_of(value)}" for key, own in lists.items() for value in own]


def _name_of(value: Any) -> Any:
    """A class or function as module:name, by which weights can find it again."""
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else value


def _as(kind: Any, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers
    origin, parts = get_origin(kind), get_args(kind)
    if kind is BlockChoice:  # which the model's config checks
        return _name_of(value)
    if origin in (Union, UnionType):  # with None
        return _as(parts[0], value)
    if origin in (tuple, Sequence):
        values = [value] if isinstance(value, str | os.PathLike) else list(value)
        kinds = parts if origin is tuple and ... not in parts else parts[:1] * len(values)
        return [_as(*pair) for pair in zip(kinds, values, strict=True)]
    if kind is str and not isinstance(value, bool | int | float | list | dict):
        return str(value)  # such as a path or a device
    is_number = kind in (int, float) and type(value) in (int, float) and kind(value) == value
    if (
        is_number
        or (kind is bool and type(value) is bool)
        or (origin is Literal and value in parts)
    ):
        return kind(value) if is_number else value
    raise TypeError


def _described(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return " or ".join(parts)
    if origin in (Union, UnionType):
        return _described(parts[0])
    names = {int: "a whole number", float: "a number", bool: "true or false", str: "a text"}
    return names.get(kind) or "a list, as --help describes it"
