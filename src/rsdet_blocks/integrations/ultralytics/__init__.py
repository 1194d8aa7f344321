"""The blocks as rows of an Ultralytics model YAML."""

from importlib import resources
from pathlib import Path

from rsdet_blocks.integrations.ultralytics.host import register
from rsdet_blocks.integrations.ultralytics.rows import RowMark
from rsdet_blocks.integrations.ultralytics.trained import add_blocks, load_weights

__all__ = ["add_blocks", "example", "load_weights", "register"]

SCALES = ("n", "s", "m", "l", "x")


def example(name: str = "orsso", scale: str = "n") -> str:
    """Copy an example YAML into the current folder, unless it is there, and return its name.

    `name` is "orsso" or "multiscale". The host reads the scale from the file's name.
    """
    folder = resources.files(__name__) / "models"
    names = sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())
    if name not in names or scale not in SCALES:
        raise ValueError(f"name must be one of {names} and scale one of {list(SCALES)}")
    path = Path(f"yolo1{scale}-{name}.yaml")
    if not path.exists():
        path.write_bytes((folder / f"{name}.yaml").read_bytes())
    return path.name


def restore_mark(version: int = 1, *own_block: type) -> RowMark:
    """Checkpoints name this function, so it must keep its name and place."""
    register(*own_block)
    return RowMark(version, *own_block)
