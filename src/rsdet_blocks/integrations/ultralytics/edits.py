"""Making our functions' changes to a model survive training, which builds it anew from its YAML.

Each change leaves a mark on the module that it concerns. Before the host builds the model again,
the marks become the YAML's entry `rsdet_edits`, from which the changes are made once more.
"""

from typing import Any

from torch import nn

from rsdet_blocks import replace_layernorm, speed_up_training, use_kernels
from rsdet_blocks.insert import Inserted, attach
from rsdet_blocks.integrations.ultralytics.names import BLOCKS, add_block

KEY = "rsdet_edits"


class Edit:
    """Loading one registers the blocks, as a row's mark does. Checkpoints name this class."""

    def __init__(self, function: str, *arguments: Any) -> None:
        from rsdet_blocks.integrations.ultralytics import register

        register()
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return Edit, (self.function, *self.arguments)

    def plain(self) -> list[Any]:
        """As YAML can hold it."""
        return [
            self.function,
            *(add_block(a) if isinstance(a, type) else a for a in self.arguments),
        ]


def note(module: Any, function: str, *arguments: Any) -> None:
    module = module.model if _is_wrapper(module) else module
    others = [edit for edit in getattr(module, KEY, []) if edit.function != function]
    setattr(module, KEY, [*others, Edit(function, *arguments)])


def rows_of(model: nn.Module, block: Any) -> list[str]:
    """The layers that `insert` may follow. The host's `fuse` rewrites what is inside its rows."""
    if _is_wrapper(model):
        raise ValueError("give insert the network itself, model.model, whose call doesn't predict")
    rows = [name for name, part in model.named_modules() if vars(part).keys() >= {"i", "f"}]
    if rows:  # and not a model of the user's own, with some layers of the host's
        add_block(block)
    return rows


def _is_wrapper(module: nn.Module) -> bool:
    from ultralytics.engine.model import Model

    return isinstance(module, Model)


def write_into_yaml(model: Any) -> list[Any]:
    """Return the entry, in which each change is [the layer's name, the function, its arguments]."""
    parts = [("", model), *model.model.named_modules()]
    entry = [[name, *edit.plain()] for name, part in parts for edit in getattr(part, KEY, [])]
    if entry:
        model.yaml = model.yaml | {KEY: entry}
    return entry


def make_again(layers: nn.Module, entry: list[Any]) -> None:
    for name, function, *arguments in entry:
        try:
            if function == "insert":
                block, channels = BLOCKS[arguments[0]], arguments[1]
                new = Inserted(block(channels), channels)
                attach(layers.get_submodule(name.rpartition(".")[0]), new)
                note(new, "insert", block, channels)
            elif function == "replace_layernorm":
                replace_layernorm(layers, only=name)
            else:
                _SPEED_UPS[function](layers.get_submodule(name), *arguments)
        except (AttributeError, KeyError, ValueError) as error:
            raise ValueError(
                f"the YAML's {KEY} can't make {function} at {name!r} again ({error}). If you "
                "changed its rows, delete that entry; if the block is your own, register it"
            ) from error


_SPEED_UPS: dict[str, Any] = {"speed_up_training": speed_up_training, "use_kernels": use_kernels}
