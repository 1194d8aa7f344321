"""Telling images apart by their pixels, whatever their names and metadata."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from rsdet_reference.console import progress_bar
from rsdet_reference.data.sample import Sample
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import open_scene
from rsdet_reference.imagery.header import JPEG_END, JPEG_START, skip_jpeg_header
from rsdet_reference.imagery.opening import version_of
from rsdet_reference.imagery.tiles import pieces_of

_PIXELS_AT_ONCE = 2**22
_PROBES, _PROBE_BYTES = 16, 256


def pixel_keys(samples: Sequence[Sample]) -> dict[Sample, str]:
    """A short hash of all its pixels, for each image that can be read."""
    with ThreadPoolExecutor(4) as pool, progress_bar(quiet=len(samples) < 200) as bar:
        keys = bar.track(
            pool.map(_key_if_readable, samples), len(samples), description="Identifying the images"
        )
        return {sample: key for sample, key in zip(samples, keys, strict=True) if key}


def duplicates(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Groups of files with the same pixels. Only those that may be equal are read."""
    alike = defaultdict(list)
    for sample in samples:
        alike[sample.shape, sample.glimpse].append(sample)
    return same_pixels([sample for group in alike.values() if len(group) > 1 for sample in group])


def same_pixels(samples: Sequence[Sample]) -> list[list[Sample]]:
    """All are read, so this also finds the copies that were saved in another way."""
    equal = defaultdict(list)
    for sample, key in pixel_keys(samples).items():
        equal[key].append(sample)
    return [group for group in equal.values() if len(group) > 1]


def _key_if_readable(sample: Sample) -> str | None:
    try:
        return _pixel_key(sample.path.absolute(), version_of(sample.path))
    except (InputError, OSError):
        return None  # it is refused where its pixels are needed


@lru_cache(maxsize=2**17)
def _pixel_key(path: Path, _version: object) -> str:
    with path.open("rb") as file:
        if file.peek().startswith(JPEG_START):  # as coded, since decoders round differently
            skip_jpeg_header(file)
            return hashlib.sha256(file.read().partition(JPEG_END)[0]).hexdigest()[:16]
    with open_scene(path) as scene:
        digest = hashlib.sha256(repr(scene.shape).encode())
        strip = max(1, _PIXELS_AT_ONCE // scene.width), scene.width
        for window in pieces_of(scene.shape, strip):
            digest.update(scene.read(window).tobytes())
    return digest.hexdigest()[:16]


def file_key(path: Path) -> str:
    """A quick hash of a file's size and of pieces from all over it, as version 2 weights hold."""
    if not path.exists():  # a link to nothing
        return path.name
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, 2)
        digest = hashlib.blake2b(str(size).encode(), digest_size=8)
        count, length = (_PROBES, _PROBE_BYTES) if size > 2**16 else (1, size)
        for probe in range(count):
            file.seek((size - length) * probe // (_PROBES - 1))
            digest.update(file.read(length))
    return digest.hexdigest()
