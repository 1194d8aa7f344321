"""The names that a YAML's rows may use: those of our blocks, and of the user's own."""

from typing import Any

from torch import nn

from rsdet_blocks import catalog

# Rows pass maps, whose channels are not their last axis. So DyT stands for DyT2d.
OURS = {name: catalog.BLOCKS.get(f"{name}2d", kind) for name, kind in catalog.BLOCKS.items()}
BLOCKS: dict[str, Any] = dict(OURS)


def add_block(block: Any) -> str:
    """Let rows name the class, and return that name."""
    from ultralytics.nn import tasks

    is_class = isinstance(block, type) and issubclass(block, nn.Module)
    if not is_class or "<locals>" in block.__qualname__:
        raise TypeError(
            "Ultralytics builds its models anew, and pickles them. So a block for it must be an "
            f"nn.Module class at the top level of a module, got {block!r}. To fix some options, "
            "write a subclass"
        )
    name = block.__name__
    if OURS.get(name, getattr(tasks, name, block)) is not block:
        raise ValueError(f"{name} is the name of another block already; give your class a new one")
    BLOCKS[name] = block
    return name


def own_blocks() -> list[type]:
    return [block for name, block in BLOCKS.items() if name not in OURS]
