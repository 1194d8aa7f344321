"""What must hold before the first run, so that a table's rows differ only in what is varied."""

import ast
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import torch

from rsdet_reference.boxes import Objects
from rsdet_reference.config import Recipe
from rsdet_reference.errors import InputError
from rsdet_reference.models.own_blocks import explained, modules_of, own_parts
from rsdet_reference.models.presets import build_model, model_config
from rsdet_reference.models.starting_weights import refuse_other_backbone
from rsdet_reference.models.timm_backbone import has_timm_weights
from rsdet_reference.text import text_hash
from rsdet_reference.training.auto_config import refuse_crops
from rsdet_reference.training.settings import Settings

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def check_rows(rows: Mapping[str, Settings], recipe: Recipe) -> None:
    """A mistake should not wait for its row's turn. `recipe` is as fitted to the data."""
    names: dict[Any, str] = {}
    for name, row in rows.items():
        config = model_config(row.model, **row.model_options)
        # Equal rows would repeat each other's runs, which would then count as further evidence.
        if (first := names.setdefault(config, name)) != name:
            raise InputError(f"with {row.model}, the row {name} is the same model as {first}")
        refuse_crops(config, recipe)
        if own_parts(row.model_options):
            _try_blocks(name, row, rows["baseline"])


def _try_blocks(name: str, row: Settings, baseline: Settings) -> None:
    """It starts from weights of the baseline's kind, and gets through a step of training."""
    if row.init != baseline.init and not all(has_timm_weights(own.init) for own in (row, baseline)):
        raise InputError(
            f"{name} would start from the weights {row.init}, and the baseline from "
            f"{baseline.init}. Pass --init none to compare them from random weights"
        )
    if has_timm_weights(row.init):
        refuse_other_backbone(row.model_options.get("backbone"), row.init, row.init)
    model = build_model(row.model, **row.model_options)
    objects = Objects(torch.tensor([[8.0, 8, 40, 40]]), torch.tensor([0]))
    with explained(row.model_options), torch.enable_grad():
        losses = model.train()(torch.rand(2, 3, 96, 96), [objects] * 2)
        torch.stack(list(losses.values())).sum().backward()


def refuse_other_code(folder: Path, options: Mapping[str, Any]) -> None:
    """A row's runs are known by its blocks' code too, of which its folder keeps a hash."""
    if not own_parts(options):
        return
    code, record = text_hash(*_sources(modules_of(options))), folder / "code.sha256"
    if record.exists() and record.read_text() != code and any(folder.glob("seed-*/*.safetensors")):
        raise InputError(
            f"the code of {' or '.join(modules_of(options))} has changed since the runs in "
            f"{folder}; move that folder away to train them again, or choose another --out"
        )
    folder.mkdir(parents=True, exist_ok=True)
    record.write_text(code)


def _sources(modules: list[str]) -> Iterator[str]:
    """Of these modules and the user's others that they import, without comments and layout."""
    names = list(modules)
    for name in names:
        module = sys.modules[name]
        if (file := Path(getattr(module, "__file__", None) or "")).suffix != ".py":
            continue
        is_library = name.startswith("rsdet_") or any(own in file.parents for own in _INSTALLED)
        if is_library and name not in modules:
            continue
        yield ast.unparse(tree := ast.parse(file.read_bytes()))
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                imported = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), module.__package__)
                imported = [base, *(f"{base}.{alias.name}" for alias in node.names)]
            else:
                continue
            names += [own for own in imported if own in sys.modules and own not in names]
