"""Writing files without endangering the ones already there."""

import errno
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rsdet_reference.errors import InputError

PICTURE_MARK = "drawn by rsdet-blocks"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with _named(path, partial):
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def append(path: Path, pieces: Iterable[bytes]) -> None:
    with _named(path, path), path.open("ab") as file:
        file.writelines(pieces)


@contextmanager
def _named(path: Path, written: Path) -> Iterator[None]:
    """The error of a full disk names no file."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, str(written)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


@contextmanager
def any_failure_as_os_error(path: Path) -> Iterator[None]:
    """For writers in C++, which report a full disk as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(errno.EIO, "Could not be written; is the disk full?", str(path)) from error


def write_json(path: Path, document: object, indent: int | None = None) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(document, indent=indent))


def stream_json(path: Path, document: object) -> None:
    """Each iterator in it becomes a list with an item a line, and is never whole in memory."""
    with replacing(path) as partial, partial.open("w") as file:
        file.writelines(json_pieces(document))


def json_pieces(value: object, line_end: str = "\n") -> Iterator[str]:
    if isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield f",{line_end}" if index else line_end
            yield from json_pieces(item, line_end)
        yield "]"
    elif isinstance(value, dict) and any(hasattr(own, "__next__") for own in value.values()):
        for index, (key, own) in enumerate(value.items()):
            yield f"{', ' if index else '{'}{json.dumps(key)}: "
            yield from json_pieces(own, line_end)
        yield "}"
    else:
        yield json.dumps(value)


def save_figure(figure: Any, path: Path, **options: Any) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format="png", metadata={"Software": PICTURE_MARK}, **options)


def is_our_picture(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return PICTURE_MARK.encode() in file.read(256)
    return False


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other commands out of a folder. The claim ends with the process, however that ends."""
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another rsdet command is writing to {folder}; wait for it, or choose another --out"
        ) from None
    with lock:
        yield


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
