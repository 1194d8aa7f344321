"""Writing files without endangering the ones already there."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rsdet_reference.errors import InputError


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


def write_json(path: Path, document: object, indent: int | None = None) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(document, indent=indent))


def out_folder(out: str | os.PathLike[str] | None, default: str) -> Path:
    """The folder that the user named, or else a new one."""
    if out is None:
        return new_folder(Path(default))
    if Path(out).is_file():
        raise InputError(f"--out must be a folder, but {out} is a file")
    Path(out).mkdir(parents=True, exist_ok=True)
    return Path(out)


def new_folder(path: Path) -> Path:
    """Create `path`, or else the first free one of `path-2`, `path-3`, …"""
    path.parent.mkdir(parents=True, exist_ok=True)
    folder, number = path, 1
    while True:
        try:
            folder.mkdir()  # claims the name against a command started at the same moment
        except FileExistsError:
            number += 1
            folder = path.with_name(f"{path.name}-{number}")
        else:
            return folder
