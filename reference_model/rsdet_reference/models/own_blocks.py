"""Blocks, losses and backbones by name: ours by their bare names, theirs as module:name."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from importlib import import_module, invalidate_caches
from pathlib import Path
from traceback import walk_tb
from typing import Any

import timm
import torch

from rsdet_blocks import losses
from rsdet_blocks.catalog import BLOCKS
from rsdet_blocks.modes import observing
from rsdet_reference.config.models import ADDITIONS, PLACES, is_import_name
from rsdet_reference.errors import InputError
from rsdet_reference.models.base import DetectionModel

_OURS = {**BLOCKS, "nwd_loss": losses.nwd_loss}


def own_parts(config: Mapping[str, Any]) -> dict[str, str]:
    """What is named for a place: a block of the library, or the user's as module:name."""
    parts = {k: config[k] for k in (*PLACES, *ADDITIONS) if isinstance(config.get(k), str)}
    if is_import_name(config.get("backbone")):
        parts["backbone"] = config["backbone"]
    return parts


def refuse_unknown_names(config: Mapping[str, Any]) -> None:
    for place, name in own_parts(config).items():
        if not (is_import_name(name) or name in _OURS):
            raise InputError(
                f"{place} must be module:name, or one of {', '.join(_OURS)}; got {name!r}"
            )


def modules_of(config: Mapping[str, Any]) -> list[str]:
    return sorted({name.partition(":")[0] for name in own_parts(config).values() if ":" in name})


def require_trust(config: Mapping[str, Any], trusted: Sequence[str] | None, source: object) -> None:
    """Importing runs code, so a file alone must never cause it."""
    trusted = [trusted] if isinstance(trusted, str) else trusted or ()
    if others := [module for module in modules_of(config) if module not in trusted]:
        raise InputError(
            f"{source} needs {', '.join(own_parts(config).values())}. "
            f"If you trust that code, pass --trust {' '.join(others)}"
        )


@contextmanager
def explained(config: Mapping[str, Any]) -> Iterator[None]:
    """Whatever the user's code raises becomes one message, with its file and line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        packages = {module.partition(".")[0] for module in modules_of(config)}
        lines = [
            f" at {frame.f_code.co_filename}, line {line}"
            for frame, line in walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] in packages
        ]
        named = " and ".join(f"{place}={name}" for place, name in own_parts(config).items())
        cause = f"{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        raise InputError(f"the model fails with {named}{cause}") from error


def with_own_parts(build: Callable[[Any], DetectionModel], config: Any) -> DetectionModel:
    """Build a model and try it once, so that a block which doesn't fit is named before any work."""
    with explained(vars(config)), torch.no_grad():
        parts = own_parts(vars(config))
        loaded = {k: (timm_name if k == "backbone" else _load)(name) for k, name in parts.items()}
        with observing(model := build(replace(config, **loaded))):
            model(torch.zeros(1, config.in_channels, 64, 64))
    model.config = config  # with the names, which weights can hold
    return model


def timm_name(backbone: str) -> str:
    """The name under which timm knows a backbone, which may be the user's own."""
    if not is_import_name(backbone):
        return backbone
    if not timm.is_model((make := _load(backbone)).__name__):
        timm.models.register_model(make)
    return make.__name__


def _load(name: str) -> Any:
    if name in _OURS:
        return _OURS[name]
    module, _, path = name.partition(":")
    if (
        here := str(Path.cwd())
    ) not in sys.path:  # as `python` has it, and the rsdet script doesn't
        sys.path.append(here)
    invalidate_caches()
    try:
        found = reduce(getattr, path.split("."), import_module(module))
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"cannot import {name} ({error}); its module must be in this folder, or installed"
        ) from error
    if not callable(found):
        raise InputError(f"{name} must be a class or function that builds a layer")
    return found
