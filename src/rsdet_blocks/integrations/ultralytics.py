"""The blocks as rows of an Ultralytics model YAML."""

import copy
import functools
import os
import sys
from collections.abc import Callable
from difflib import SequenceMatcher
from importlib import resources
from pathlib import Path
from typing import Any

from torch import nn

import rsdet_blocks
from rsdet_blocks import C3K2, DyT2d, fuse

HOST_VERSIONS = ((8, 4), (9, 0))  # from the first, up to but without the second
SCALES = ("n", "s", "m", "l", "x")

_NAMES = "C3K2 FCM EUCB CondConv2d CondConvDownsample ConvNormAct DyT2d Res2Unit DenseBlock"
_BLOCKS = {name: getattr(rsdet_blocks, name) for name in _NAMES.split()}
_BLOCKS["DyT"] = DyT2d  # rows pass maps, whose channels are not their last axis


def register() -> None:
    """Let a model YAML name our blocks, as in `[-1, 2, FCM, [256]]`. Safe to repeat.

    This wraps three functions of the host in memory, and edits none of its files.
    """
    import ultralytics
    from ultralytics.nn import tasks
    from ultralytics.utils import dist

    if getattr(tasks.parse_model, "rsdet_blocks", False):
        return
    version = tuple(int(part) for part in ultralytics.__version__.split(".")[:2])
    if not HOST_VERSIONS[0] <= version < HOST_VERSIONS[1]:
        raise _unsupported("it is outside the range that we support")
    if not (hasattr(dist, "generate_ddp_file") and hasattr(tasks.BaseModel, "fuse")):
        raise _unsupported("it fuses models or starts workers in another way")
    _wrap(tasks, "parse_model", _parse_model)
    _wrap(tasks.BaseModel, "fuse", _fuse_model)
    _wrap(dist, "generate_ddp_file", _write_worker_script)


def example(name: str = "orsso", scale: str = "n") -> str:
    """Copy an example YAML into the current folder, unless it is there, and return its name.

    `name` is "orsso" or "multiscale". The host reads the scale from the file's name.
    """
    folder = resources.files(__package__) / "ultralytics_models"
    names = sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())
    if name not in names or scale not in SCALES:
        raise ValueError(f"name must be one of {names} and scale one of {list(SCALES)}")
    path = Path(f"yolo1{scale}-{name}.yaml")
    if not path.exists():
        path.write_bytes((folder / f"{name}.yaml").read_bytes())
    return path.name


def load_weights(model: Any, weights: str | os.PathLike[str]) -> dict[str, str]:
    """Fill a `YOLO` from a checkpoint of the model that it was derived from.

    The host's own `load` pairs rows by number, so one inserted row makes it skip all later ones.
    This pairs them by kind and shape. Returns the rows that stay wholly or partly new, with why.
    """
    from ultralytics import YOLO

    source = YOLO(weights).model
    old, new = list(source.model), list(model.model.model)
    matcher = SequenceMatcher(None, [*map(_layout, old)], [*map(_layout, new)], autojunk=False)
    pairs = {j + k: i + k for i, j, size in matcher.get_matching_blocks() for k in range(size)}
    if type(old[-1]) is type(new[-1]):  # the head, which the host adapts to other classes
        pairs[len(new) - 1] = len(old) - 1
    rows = (old[pairs[row]] if row in pairs else nn.Identity() for row in range(len(new)))
    source.model = nn.Sequential(*rows)
    model.load(source)

    unfilled = {}
    for row, layer in enumerate(model.model.model):
        offered = _layout(source.model[row])[1]
        if missing := [name for name, shape in _layout(layer)[1] if (name, shape) not in offered]:
            unfilled[f"{row} {_kind(layer)}"] = (
                f"{len(missing)} tensors have another shape, such as {missing[0]}"
                if row in pairs
                else "the checkpoint has no row of this kind and shape in this place"
            )
    return unfilled


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    wrapped.rsdet_blocks = True  # type: ignore[attr-defined]
    setattr(owner, name, wrapped)


def _parse_model(original: Any, d: dict[str, Any], ch: int, verbose: bool = True) -> Any:
    """Have the host build stand-ins for our rows, so that its own rules scale them; then swap."""
    rows = d["backbone"] + d["head"]
    ours = {index: _Row(index, *row) for index, row in enumerate(rows) if row[2] in _BLOCKS}
    if not ours:
        return original(d, ch, verbose)

    stand_ins = [ours[i].stand_in() if i in ours else row for i, row in enumerate(rows)]
    split = len(d["backbone"])
    plan = d | {"backbone": stand_ins[:split], "head": stand_ins[split:]}
    layers, saved = original(copy.deepcopy(plan), ch, False)
    for index, row in ours.items():
        layers[index] = row.build(layers[index])
    if verbose:
        _log(layers)
    return layers, saved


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
        if not self.widths and source != -1:  # the host would give it the previous row's width
            raise ValueError(f"row {index} must state its width, since it reads row {source}")

    def stand_in(self) -> list[Any]:
        if self.widths:
            return [self.source, self.repeats, "Conv", [self.widths[0], 1]]
        return [self.source, self.repeats, "nn.BatchNorm2d", []]  # keeps the width

    def build(self, stand_in: Any) -> nn.Module:
        repeats, first = (
            (len(stand_in), stand_in[0]) if type(stand_in) is nn.Sequential else (1, stand_in)
        )
        if isinstance(first, nn.BatchNorm2d):
            widths = first.num_features, first.num_features
        elif isinstance(conv := getattr(first, "conv", None), nn.Conv2d):
            widths = conv.in_channels, conv.out_channels
        else:
            raise _unsupported("it builds the rows of a YAML in another way")
        try:
            layer: Any = self._repeated(*widths, repeats)
        except (TypeError, ValueError) as error:
            raise ValueError(f"row {self.index}, {self.name}: {error}") from error

        layer.i, layer.f, layer.type = stand_in.i, stand_in.f, f"rsdet_blocks.{self.name}"
        layer.np = sum(parameter.numel() for parameter in layer.parameters())
        layer.rsdet_row = RowMark()
        return layer

    def _repeated(self, in_channels: int, out_channels: int, repeats: int) -> nn.Module:
        block = _BLOCKS[self.name]
        if block is C3K2 and "num_blocks" not in self.options:  # as in the host's CSP blocks
            return C3K2(in_channels, out_channels, num_blocks=repeats, **self.options)
        if block is DyT2d and in_channels != out_channels:
            raise ValueError(f"it can't change the width from {in_channels} to {out_channels}")
        inputs = [in_channels] + [out_channels] * (repeats - 1)
        outputs = [] if block is DyT2d else [out_channels]
        blocks = [block(width, *outputs, **self.options) for width in inputs]
        return blocks[0] if repeats == 1 else nn.Sequential(*blocks)


class RowMark:
    """Marks our rows. Loading one registers the blocks, which training a checkpoint needs.

    Checkpoints name `restore_mark`, so it must keep its name and place.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_mark, ()


def restore_mark() -> RowMark:
    register()
    return RowMark()


def _fuse_model(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    for index, layer in enumerate(model.model):
        if hasattr(layer, "rsdet_row"):
            model.model[index] = fuse(layer)
    return original(model, *args, **kwargs)


def _write_worker_script(original: Any, trainer: Any) -> str:
    """Multi-GPU workers are fresh interpreters that run this script, and build the model anew."""
    script = Path(original(trainer))
    preamble = f"import sys; sys.path = {sys.path!r}\nfrom {__name__} import register; register()\n"
    script.write_text(preamble + script.read_text("utf-8"), "utf-8")
    return str(script)


def _log(layers: Any) -> None:
    from ultralytics.utils import LOGGER

    LOGGER.info(f"\n{'row':>4}{'from':>16}{'parameters':>12}  module")
    for layer in layers:
        LOGGER.info(f"{layer.i:>4}{layer.f!s:>16}{layer.np:>12,}  {layer.type}")


def _kind(layer: nn.Module) -> str:
    return str(getattr(layer, "type", "")).rpartition(".")[2]


def _layout(layer: nn.Module) -> tuple[type, tuple[tuple[str, tuple[int, ...]], ...]]:
    return type(layer), tuple((k, tuple(value.shape)) for k, value in layer.state_dict().items())


def _unsupported(reason: str) -> RuntimeError:
    import ultralytics

    low, high = (".".join(map(str, version)) for version in HOST_VERSIONS)
    return RuntimeError(
        f"rsdet_blocks can't work with ultralytics {ultralytics.__version__}: {reason}. "
        f"Install 'ultralytics>={low},<{high}', or upgrade rsdet-blocks"
    )
