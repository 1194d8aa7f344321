"""What every block has in common."""

from inspect import signature
from typing import Any, TypedDict

import torch
from torch import Tensor, nn

from rsdet_blocks.checks import check_feature_map, check_int, in_a_graph
from rsdet_blocks.hosts import StartedByTransformers
from rsdet_blocks.pickles import upgrade

Device = torch.device | str | None


class Placement(TypedDict):
    """Where new parameters go: torch's `device` and `dtype` arguments."""

    device: Device
    dtype: torch.dtype | None


class Layer(nn.Module):
    """A module whose input is checked before `forward`, which so holds the equations alone."""

    job = ""  # the group in which the docs and the benchmark list a public block
    _is_hf_initialized = StartedByTransformers()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if torch.empty(0).is_meta:
            self._built_on_meta = True

    def check_input(self, x: Any) -> None:
        """Raise an error that names what is wrong with the first argument."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            x = args[0] if args else kwargs.get(next(iter(signature(self.forward).parameters)))
            if not in_a_graph(x):
                self.check_input(x)
        return super().__call__(*args, **kwargs)

    def reset_parameters(self) -> None:
        """Draw new starting weights, as needed after `to_empty` on a block built on "meta"."""
        for child in self.children():
            _reset(child)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        upgrade(self)


class Block(Layer):
    """A layer from one (batch, in_channels, height, width) map to one of out_channels.

    A block states both widths as properties that read its layers, so they stay true after pruning.
    """

    __jit_unused_properties__ = ["in_channels", "out_channels"]  # noqa: RUF012

    @property
    def in_channels(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must state its in_channels")

    @property
    def out_channels(self) -> int:
        return self.in_channels

    def check_input(self, x: Tensor) -> None:
        check_feature_map(self, x, self.in_channels)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else None
        if type(x) is not Tensor or torch.compiler.is_compiling() or x.ndim != 4:
            return super().__call__(*args, **kwargs)
        # Blocks nest, and on a small map reading each one's width would add a tenth to the time.
        # A wrong width makes the first layer fail, so it is looked for only then.
        try:
            return nn.Module.__call__(self, *args, **kwargs)
        except (RuntimeError, ValueError):
            if not in_a_graph(x):
                self.check_input(x)
            raise


def output_width(in_channels: int, out_channels: int | None) -> int:
    """Check both widths. The second defaults to the first."""
    check_int("in_channels", in_channels)
    return check_int("out_channels", in_channels if out_channels is None else out_channels)


def _reset(module: nn.Module) -> None:
    reset = getattr(module, "reset_parameters", None)
    if reset is not None:
        reset()
    else:
        for child in module.children():
            _reset(child)
