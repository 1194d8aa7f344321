"""Guessing from their first bytes which folders hold label files of a format."""

import mmap
import re
from itertools import islice
from pathlib import Path

from rsdet_reference.data.formats.file_tree import Folders
from rsdet_reference.parsing import MOST_JSON_BYTES

_FILES_TRIED, _BYTES_TRIED = 20, 4096


def starts_like(path: Path, pattern: bytes) -> bool:
    with path.open("rb") as file:
        start = file.read(_BYTES_TRIED).removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    return bool(re.search(pattern, start, re.IGNORECASE | re.MULTILINE))


def mentions(path: Path, word: bytes) -> bool:
    if not 0 < path.stat().st_size <= MOST_JSON_BYTES:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return text.rfind(word) >= 0


def folders_like(folders: Folders, pattern: bytes) -> Folders:
    """The folders in which one of the first files that aren't empty matches the pattern."""

    def matches(folder: Path) -> bool:
        filled = (folder / name for name in folders[folder] if (folder / name).stat().st_size)
        return any(starts_like(file, pattern) for file in islice(filled, _FILES_TRIED))

    return {folder: names for folder, names in folders.items() if matches(folder)}
