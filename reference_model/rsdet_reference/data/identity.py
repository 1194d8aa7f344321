"""Telling images apart by their bytes, whatever they are called."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from rsdet_reference.data.dataset import Sample

_PROBES, _PROBE_BYTES = 16, 256


def image_key(path: Path) -> str:
    """A short hash of a file's size and of pieces from all over it. Copies share it."""
    if not path.exists():  # a link to nothing, which is refused where its pixels are needed
        return path.name
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, 2)
        digest = hashlib.blake2b(str(size).encode(), digest_size=8)
        if size <= 2**16:
            file.seek(0)
            digest.update(file.read())
        for probe in range(_PROBES) if size > 2**16 else ():
            file.seek((size - _PROBE_BYTES) * probe // (_PROBES - 1))
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()


def duplicates(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Groups of files with the same bytes. Only those that may be equal are read."""
    groups = [[sample for sample in samples if any(sample.shape)]]
    tests: list[Callable[[Path], Hashable]] = [lambda path: path.stat().st_size, image_key, _digest]
    for test in tests:
        alike = defaultdict(list)
        for sample in (sample for group in groups for sample in group):
            alike[test(sample.path)].append(sample)
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.digest()
