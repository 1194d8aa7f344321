"""Writing files without endangering the ones already there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def unused_path(path: Path) -> Path:
    """`path`, or else the first of `path-2`, `path-3`, … that doesn't exist."""
    names = (path.name if number == 1 else f"{path.name}-{number}" for number in count(1))
    return next(free for name in names if not (free := path.with_name(name)).exists())
