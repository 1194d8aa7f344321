"""The layers that `run.py --only` names, one's own among them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from cases import Group, groups
from torch import nn

from rsdet_blocks.catalog import BLOCKS
from rsdet_blocks.checks import check_builds
from rsdet_blocks.squash import OnLastAxis

Shape = tuple[int, ...]


def chosen_groups(names: Sequence[str], shape: Shape | None, size: int) -> list[Group]:
    """Without a shape, our names pick among the usual groups. With one, the layers form a group."""
    if shape is None and not any(":" in name for name in names):
        usual = groups(size)
        for name in names:
            if not any(_holds(group, name) for group in usual):
                raise ValueError(f"no layer has {name!r} in its name")
        return [group for group in usual if not names or any(_holds(group, n) for n in names)]

    group = Group(shape or (256, size // 8, size // 8), {})
    return [replace(group, layers={name: _maker(name, group.shape) for name in names})]


def _holds(group: Group, name: str) -> bool:
    return name.lower() in " ".join(group.layers).lower()


def _maker(name: str, shape: Shape) -> Callable[[], nn.Module]:
    builder = _builder(name)
    width = shape[-1 if isinstance(builder, type) and issubclass(builder, OnLastAxis) else 0]
    make = partial(check_builds, name, builder, [width], "one of our blocks")
    try:
        y = make().eval()(torch.zeros(1, *shape))
    except Exception as error:
        raise ValueError(f"{name} fails on an input of shape {(1, *shape)}: {error}") from error
    if not isinstance(y, torch.Tensor):
        raise ValueError(f"{name} must return one tensor, and returns a {type(y).__name__}")
    return make


def _builder(name: str) -> object:
    module, colon, attribute = name.partition(":")
    if not colon:
        for known, block in BLOCKS.items():
            if known.lower() == name.lower():
                return block
        raise ValueError(f"{name!r} is none of {', '.join(BLOCKS)}; name your own as module:Class")
    sys.path.insert(0, str(Path.cwd()))  # a script sees only its own folder
    try:
        return getattr(import_module(module), attribute)
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise ValueError(f"can't import {name}, from here or from a package: {error}") from error
