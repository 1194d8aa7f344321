"""Building the rows of a YAML that name our blocks."""

import copy
import math
from typing import Any

import torch
from torch import nn

from rsdet_blocks import C3K2
from rsdet_blocks.catalog import takes_output_width
from rsdet_blocks.integrations.ultralytics import edits
from rsdet_blocks.integrations.ultralytics.names import BLOCKS, OURS
from rsdet_blocks.integrations.ultralytics.versions import unsupported
from rsdet_blocks.modes import observing


def parse_model(original: Any, d: dict[str, Any], ch: int, verbose: bool = True) -> Any:
    layers, saved = _parse_rows(original, d, ch, verbose)
    edits.make_again(layers, d.get(edits.KEY, []))
    return layers, saved


def _parse_rows(original: Any, d: dict[str, Any], ch: int, verbose: bool) -> Any:
    """Have the host build stand-ins for our rows, so that its own rules scale them; then swap."""
    rows = d["backbone"] + d["head"]
    ours = {index: _Row(index, *row) for index, row in enumerate(rows) if row[2] in BLOCKS}
    if not ours:
        return original(d, ch, verbose)

    last = len(rows) - 1
    stand_ins = [ours[i].stand_in() if i in ours else row for i, row in enumerate(rows)]
    # Rows past the end, which are dropped again. A norm tells the width of the row that it reads.
    extra: list[Any] = [[index, 1, "nn.BatchNorm2d", []] for index in ours]
    if new_head := last not in ours and _wants_new_head(d, {row[2] for row in rows}):
        # The host picks its head by whether it has met its own C3k2, so build one after that.
        source, *rest = copy.deepcopy(rows[last])
        extra += [[0, 1, "C3k2", [64]], [absolute(source, last), *rest]]
        if not d.get("scales"):  # without which the C3k2 of 8.3 fails
            factors = [d.get("depth_multiple", 1.0), d.get("width_multiple", 1.0), math.inf]
            scale = d.get("scale") or "n"
            d = d | {"scales": {scale: factors}, "scale": scale}
    built, _ = original(copy.deepcopy(d | {"backbone": stand_ins, "head": extra}), ch, False)

    layers = built[: len(rows)]
    if new_head:
        built[-1].i, built[-1].f, layers[last] = last, rows[last][0], built[-1]
    for (index, row), norm in zip(ours.items(), built[len(rows) :], strict=False):
        layers[index] = row.build(layers[index], norm.num_features)
    if verbose:
        _log(layers)
    return layers, read_later(rows)


def absolute(source: Any, index: int) -> Any:
    """The row or rows that row `index` reads, counted from the start."""
    if isinstance(source, int):
        return source if source >= 0 else index + source
    return [absolute(each, index) for each in source]


def read_later(rows: list[Any]) -> list[int]:
    """The rows whose outputs the model must keep."""
    sources = ((i, row[0] if isinstance(row[0], list) else [row[0]]) for i, row in enumerate(rows))
    return sorted(absolute(each, i) for i, source in sources for each in source if each != -1)


def _wants_new_head(plan: dict[str, Any], kinds: set[str]) -> bool:
    """C3K2 counts as YOLO11's C3k2, unless the blocks of YOLOv5 or YOLOv8 remain beside it."""
    legacy = plan.get("legacy_head", "C3K2" not in kinds or bool(kinds & {"C2f", "C3"}))
    if not isinstance(legacy, bool):
        raise ValueError(f"legacy_head must be true or false, got {legacy!r}")
    return not legacy and "C3k2" not in kinds


class _Row:
    """A YAML row `[from, repeats, block, [width, {options}]]`, whose arguments are optional."""

    def __init__(self, index: int, source: Any, repeats: int, name: str, args: list[Any]) -> None:
        self.index, self.source, self.repeats, self.name = index, source, repeats, name
        self.widths = list(args)
        self.options = self.widths.pop() if args and isinstance(args[-1], dict) else {}
        one_width = len(self.widths) <= 1 and all(type(w) is int and w > 0 for w in self.widths)
        if not isinstance(source, int) or not one_width:
            raise ValueError(
                f"row {index} must look like [-1, 1, {name}, [256, {{option: value}}]], with one "
                f"input and named options; got {[source, repeats, name, args]}"
            )

    def stand_in(self) -> list[Any]:
        if self.widths:
            return [self.source, self.repeats, "Conv", [self.widths[0], 1]]
        return [self.source, self.repeats, "nn.Identity", []]

    def build(self, stand_in: Any, out_channels: int) -> nn.Module:
        repeats, first = (
            (len(stand_in), stand_in[0]) if type(stand_in) is nn.Sequential else (1, stand_in)
        )
        if isinstance(first, nn.Identity):
            in_channels = out_channels
        elif isinstance(conv := getattr(first, "conv", None), nn.Conv2d):
            in_channels = conv.in_channels
        else:
            raise unsupported("it builds the rows of a YAML in another way")
        try:
            layer = self._repeated(in_channels, out_channels, repeats)
        except (TypeError, ValueError) as error:
            raise ValueError(f"row {self.index}, {self.name}: {error}") from error
        return as_row(layer, stand_in.i, stand_in.f, self.name)

    def _repeated(self, in_channels: int, out_channels: int, repeats: int) -> nn.Module:
        block = BLOCKS[self.name]
        if block is C3K2 and "num_blocks" not in self.options:  # as in the host's CSP blocks
            return C3K2(in_channels, out_channels, num_blocks=repeats, **self.options)
        outputs = [out_channels] * takes_output_width(block)
        if not outputs and in_channels != out_channels:
            raise ValueError(f"it can't change the width from {in_channels} to {out_channels}")
        inputs = [in_channels] + [out_channels] * (repeats - 1)
        blocks = [block(width, *outputs, **self.options) for width in inputs]
        if self.name not in OURS:
            _require_width(blocks[0], in_channels, out_channels)
        return blocks[0] if repeats == 1 else nn.Sequential(*blocks)


def _require_width(block: nn.Module, in_channels: int, out_channels: int) -> None:
    """The next row is built for that width, and would fail with a message about itself."""
    with observing(block):
        y = block(torch.zeros(1, in_channels, 32, 32))
    if not isinstance(y, torch.Tensor) or y.ndim != 4 or y.shape[1] != out_channels:
        found = tuple(y.shape) if isinstance(y, torch.Tensor) else f"a {type(y).__name__}"
        raise ValueError(f"it must give one map of {out_channels} channels, and gives {found}")


def as_row(layer: Any, index: int, source: int, name: str) -> nn.Module:
    """Give one of our layers the attributes that the host expects of a row."""
    own = None if name in OURS else BLOCKS[name]
    layer.i, layer.f = index, source
    layer.type = f"{own.__module__ if own else 'rsdet_blocks'}.{name}"
    layer.np = sum(parameter.numel() for parameter in layer.parameters())
    layer.rsdet_row = RowMark(own_block=own)
    return layer


class RowMark:
    """Marks our rows. Loading one registers the blocks, which training a checkpoint needs."""

    def __init__(self, version: int = 2, own_block: type | None = None) -> None:
        self.version, self.own_block = version, own_block

    def __reduce__(self) -> tuple[Any, ...]:
        from rsdet_blocks.integrations.ultralytics import restore_mark

        return restore_mark, (self.version, *filter(None, [self.own_block]))


def _log(layers: Any) -> None:
    from ultralytics.utils import LOGGER

    LOGGER.info(f"\n{'row':>4}{'from':>16}{'parameters':>12}  module")
    for layer in layers:
        LOGGER.info(f"{layer.i:>4}{layer.f!s:>16}{layer.np:>12,}  {layer.type}")
    if hasattr(layers[-1], "legacy"):
        family = "YOLOv8" if layers[-1].legacy else "YOLO11"
        LOGGER.info(f"The head is {family}'s. See legacy_head in the guide of rsdet-blocks.")
