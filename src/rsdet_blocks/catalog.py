"""The public blocks that take one tensor and give one. Exporting a block is what lists it here."""

import inspect
from collections.abc import Callable

from torch import nn

import rsdet_blocks

BLOCKS: dict[str, type[nn.Module]] = {
    name: kind
    for name in rsdet_blocks.__all__
    if getattr(kind := getattr(rsdet_blocks, name), "job", "")
}


def takes_output_width(make: Callable[..., nn.Module]) -> bool:
    """Whether the second argument of a block's class is the width of its output.

    It is if it has no default, or a name such as `out_channels` or `c2`.
    """
    arguments = inspect.signature(make).parameters.values()
    second = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)][1:2]
    return any(a.default is a.empty or a.name.startswith("out") or a.name == "c2" for a in second)
