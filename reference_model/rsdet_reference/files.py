"""Writing files without endangering the ones already there.

One rule serves every output: a file that isn't as we wrote it is never replaced or removed. Each
folder has a hidden list of the hashes of what we wrote into it.
"""

import errno
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rsdet_reference.console import say
from rsdet_reference.errors import InputError

PICTURE_MARK = "drawn by rsdet-blocks"
_WRITTEN = ".rsdet-written-v1"
_JOURNALS = "-wal", "-shm"  # where SQLite keeps a GeoPackage's latest edits


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` only once it is complete.

    This is for a command's own state, such as a checkpoint. Results go through `writing`.
    """
    with _partial_of(path) as partial:
        yield partial
        _sync(partial)
        partial.replace(path)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """As `replacing`, but where `path` isn't as we wrote it, the new file goes beside it."""
    with _partial_of(path) as partial:
        yield partial
        _sync(partial)
        digest = _digest(partial, path.suffix)
        target = next(own for own in _namesakes(path, "saved") if is_replaceable(own, digest))
        if target != path and not target.exists():
            say(f"{path} is not as rsdet wrote it, so it stays, and the new one is {target.name}")
        _record(target, digest)  # first, so that no kill leaves a file of ours unlisted
        for journal in _JOURNALS if target.suffix == ".gpkg" else ():
            Path(f"{target}{journal}").unlink(missing_ok=True)
        partial.replace(target)


def is_replaceable(path: Path, new: Any = None) -> bool:
    """Whether nothing would be lost: it is missing, as we wrote it, or has the `new` digest."""
    if not path.exists():
        return True
    digest, written = _digest(path, path.suffix), path.with_name(_WRITTEN)
    if new and new.digest() == digest.digest():
        return True
    if not written.exists():
        return False
    if (entry := _entry(path, digest)) not in (known := _entries_read_from(written)):
        known.update(line[-len(entry) :] for line in written.read_bytes().split())  # even if torn
    return entry in known


@lru_cache(maxsize=16)
def _entries_read_from(written: Path) -> set[bytes]:
    """A list only grows, and reading it again for each file would take quadratic time."""
    return set()


def remove_ours(paths: Iterable[Path]) -> None:
    for path in filter(is_replaceable, paths):
        path.unlink(missing_ok=True)


def refuse_to_replace(paths: Iterable[Path]) -> None:
    for path in paths:
        if not is_replaceable(path):
            raise InputError(
                f"{path} was edited, or is not from rsdet; rename it, or choose another --out"
            )


def make_way(paths: Iterable[Path]) -> None:
    """For --overwrite: files that aren't as we wrote them get another name."""
    for path in (path for path in paths if not is_replaceable(path)):
        free = next(own for own in _namesakes(path, "kept") if not own.exists())
        path.rename(free)
        for journal in _JOURNALS:
            with suppress(FileNotFoundError):
                Path(f"{path}{journal}").rename(f"{free}{journal}")
        say(f"{path} is not as rsdet wrote it, so it is kept as {free.name}")


class GrowingFile:
    """A result that people may open while a command still adds to it."""

    def __init__(self, path: Path) -> None:
        self._path, self._digest = path, _digest(path, path.suffix)
        self._is_ours = is_replaceable(path)

    def append(self, data: bytes) -> None:
        (digest := self._digest.copy()).update(data)
        if self._is_ours:
            _record(self._path, digest)
            append(self._path, [data])
            self._digest = digest


@contextmanager
def _partial_of(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with _named(path, partial):
            yield partial
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _namesakes(path: Path, word: str) -> Iterator[Path]:
    """a.csv, a.WORD.csv, a.WORD2.csv, …"""
    yield path
    yield from (path.with_stem(f"{path.stem}.{word}{n if n > 1 else ''}") for n in count(1))


def _digest(path: Path, suffix: str) -> Any:
    digest = hashlib.sha256()
    if suffix == ".gpkg":  # by its rows, since its bytes change when a GIS merely opens it
        with closing(sqlite3.connect(path)) as database, suppress(sqlite3.DatabaseError):
            for (table,) in database.execute("SELECT table_name FROM gpkg_contents").fetchall():
                digest.update(table.encode())
                for row in database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""'))):
                    digest.update(repr(row).encode())
        return digest
    with path.open("rb") as file:
        while piece := file.read(2**20):
            digest.update(piece)
    return digest


def _entry(path: Path, digest: Any) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + digest.digest()).hexdigest()[:20].encode()


def _record(path: Path, digest: Any) -> None:
    append(path.with_name(_WRITTEN), [_entry(path, digest) + b"\n"])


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
    with writing(path) as partial, partial.open("w") as file:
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
    with writing(path) as partial:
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
