"""Starting from the weights of a trained model."""

import copy
import os
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rsdet_blocks import CondConv2d, CondConvDownsample
from rsdet_blocks.integrations.ultralytics import edits
from rsdet_blocks.integrations.ultralytics.host import register
from rsdet_blocks.integrations.ultralytics.rows import absolute, as_row, read_later

File = str | os.PathLike[str]


def add_blocks(
    weights: File,
    out: File,
    *,
    fcm: bool = True,
    eucb: bool = True,
    dyconv: bool = True,
    residual: bool = True,
) -> dict[int, str]:
    """Write a checkpoint that has our blocks in its neck, and still gives the same outputs.

    Args:
        weights: The checkpoint of a trained model.
        out: The new checkpoint, which `YOLO` loads and trains as any other.
        fcm: Add an FCM after each top-down fusion.
        eucb: Turn each upsampling into an EUCB.
        dyconv: Turn each strided `Conv` of the neck into a factorized CondConvDownsample.
        residual: False inserts the blocks as published, with new weights, which changes the
            outputs.

    Returns:
        The new blocks' names, by their rows in the new model.
    """
    from ultralytics import YOLO
    from ultralytics.nn import tasks
    from ultralytics.utils.torch_utils import initialize_weights

    if Path(weights).suffix != ".pt" or Path(out).suffix != ".pt":
        raise ValueError(f"weights and out must be .pt files, got {weights} and {out}")
    if Path(out).exists():
        raise FileExistsError(f"{out} exists already; give another name for out")
    register()
    source = YOLO(weights)
    model, start = source.model, len(source.model.yaml["backbone"])
    if not any(isinstance(part, nn.BatchNorm2d) for part in model.modules()):
        raise ValueError(f"{weights} is fused; give a checkpoint that training wrote")

    model.yaml.pop(edits.KEY, None)  # it goes by the old rows, and is written again on loading
    old_rows = model.yaml["backbone"] + model.yaml["head"]
    rows: list[Any] = []
    origins: list[Any] = []  # the trained layer that each row comes from
    moved: dict[int, int] = {}  # the new row that gives each old row's output
    added: dict[int, str] = {}

    def renumbered(source: Any, index: int) -> Any:
        if isinstance(source, list):
            return [renumbered(each, index) for each in source]
        return source if source == -1 else moved[absolute(source, index)]

    def append(row: list[Any], origin: nn.Module | None, new: bool) -> None:
        added.update({len(rows): row[2]} if new else {})
        rows.append(row)
        origins.append(origin)

    for index, (row, layer) in enumerate(zip(old_rows, model.model, strict=True)):
        ours = _in_place_of(row, layer, eucb, dyconv, residual) if index >= start else None
        append([renumbered(row[0], index), *(ours or row[1:])], layer, new=bool(ours))
        before = [each[2] for each in old_rows[max(start, index - 2) : index]]
        if fcm and before == ["nn.Upsample", "Concat"]:
            append([-1, 1, "FCM", [{"residual": residual}]], None, new=True)
        moved[index] = len(rows) - 1
    if not added:
        raise ValueError(f"the neck of {weights} has no place for the chosen blocks")

    model.yaml = model.yaml | {"backbone": rows[:start], "head": rows[start:]}
    channels = model.yaml.get("channels", model.yaml.get("ch", 3))
    layers, _ = tasks.parse_model(copy.deepcopy(model.yaml), channels, False)
    initialize_weights(layers)  # the norms' settings, as when the host builds a model
    for index, origin in enumerate(origins):
        if index not in added:
            origin.i, origin.f, layers[index] = index, rows[index][0], origin
        elif residual and added[index] == "CondConvDownsample":
            layers[index] = _started_as(origin, layers[index])
    model.model, model.save = layers.eval(), read_later(rows)
    # The host's own `save` would round to fp16, and keep the old model's average and optimizer.
    finished = {"model": model, "ema": None, "optimizer": None, "epoch": -1}
    torch.save(source.ckpt | finished, out)
    return added


def _in_place_of(
    row: list[Any], layer: Any, eucb: bool, dyconv: bool, residual: bool
) -> list[Any] | None:
    """The repeats, name and arguments of our row for one of the host's, if we have one."""
    if hasattr(layer, "inserted"):  # which would be lost with its row
        return None
    if eucb and type(layer) is nn.Upsample:
        same = {"residual": True, "mode": layer.mode} if residual else {}
        return [1, "EUCB", [{"scale_factor": round(layer.scale_factor), **same}]]  # type: ignore[arg-type]
    if dyconv and _is_downsampling(layer):
        if type(layer.act) is not nn.SiLU:
            raise ValueError(f"row {layer.i} has another activation than SiLU; pass dyconv=False")
        options = {"factorized": True, "kernel_size": layer.conv.kernel_size[0]}
        return [1, "CondConvDownsample", [row[3][0], options]]
    return None


def load_weights(model: Any, weights: File) -> dict[str, str]:
    """Fill a `YOLO` from a checkpoint of the model that it was derived from.

    The host's own `load` pairs rows by number, so one inserted row makes it skip all later ones.
    This pairs them by kind and shape, and starts a CondConvDownsample as the `Conv` that it
    replaces. Returns the rows that stay wholly or partly new, with why.
    """
    from ultralytics import YOLO

    source = YOLO(weights).model
    old, new = list(source.model), list(model.model.model)
    matcher = SequenceMatcher(None, [*map(_likeness, old)], [*map(_likeness, new)], autojunk=False)
    pairs = {j + k: i + k for i, j, size in matcher.get_matching_blocks() for k in range(size)}
    if type(old[-1]) is type(new[-1]):  # the head, which the host adapts to other classes
        pairs[len(new) - 1] = len(old) - 1
    for row, was in pairs.items():
        if type(new[row]) is CondConvDownsample and _is_downsampling(old[was]):
            old[was] = _started_as(old[was], new[row])
    rows = (old[pairs[row]] if row in pairs else nn.Identity() for row in range(len(new)))
    source.model = nn.Sequential(*rows)
    model.load(source)
    model.ckpt = model.ckpt or {"model": source}  # without one, 8.3 trains from new weights

    unfilled = {}
    for row, layer in enumerate(model.model.model):
        offered = _shapes(source.model[row])
        if missing := [name for name, shape in _shapes(layer) if (name, shape) not in offered]:
            unfilled[f"{row} {_kind(layer)}"] = (
                f"{len(missing)} tensors have another shape, such as {missing[0]}"
                if row in pairs
                else "the checkpoint has no row of this kind and shape in this place"
            )
    return unfilled


def _started_as(conv: nn.Module, like: Any) -> nn.Module:
    """A CondConvDownsample row such as `like`, with the outputs of the host's `conv`."""
    factorized = isinstance(like.mix, CondConv2d)
    experts = (like.mix if factorized else like.conv).num_experts
    block = CondConvDownsample.from_conv(conv, experts, factorized=factorized)
    return as_row(block, like.i, like.f, "CondConvDownsample")


def _is_downsampling(layer: Any) -> bool:
    return type(layer).__name__ == "Conv" and (layer.conv.stride, layer.conv.groups) == ((2, 2), 1)


def _likeness(layer: Any) -> tuple[Any, ...]:
    """Rows with the same likeness may be paired."""
    if type(layer) is CondConvDownsample or _is_downsampling(layer):
        return layer.conv.in_channels, layer.conv.out_channels, layer.conv.weight.shape[-1]
    return type(layer), _shapes(layer)


def _kind(layer: nn.Module) -> str:
    return str(getattr(layer, "type", "")).rpartition(".")[2]


def _shapes(layer: nn.Module) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((name, tuple(value.shape)) for name, value in layer.state_dict().items())
