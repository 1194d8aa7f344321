"""Recognising a dataset's format, and reading it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from rsdet_reference.config import Format
from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.formats import coco, dota, nwpu, visdrone, voc, yolo
from rsdet_reference.data.splits import complete_split
from rsdet_reference.data.tree import Tree
from rsdet_reference.errors import InputError

# Each has `find(tree)`, which gives the label files that look like its own, and `read`.
_READERS = {"voc": voc, "coco": coco, "yolo": yolo, "dota": dota, "visdrone": visdrone}
_SAME_AS = {"rsod": "voc", "dior": "voc"}
_BY_SUFFIX = {".json": "coco", ".yaml": "yolo", ".yml": "yolo"}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Labels are millions of objects without cycles. Looking for some took 40% of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_collector_paused()
def read_dataset(
    path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    holdout: bool = False,
    negatives: bool = False,
) -> Dataset:
    """Read a dataset's labels. Of the images, only the headers are read.

    Args:
        path: The dataset's folder, a COCO JSON file, a data.yaml, or one labelled image.
        format: By default it is recognised from the files.
        holdout: Where there is no `val` split, make one from some of the training images.
        negatives: Add NWPU's images without objects to the training split.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; give a dataset's folder")
    if format not in (None, *get_args(Format)):
        raise InputError(f"format must be one of {', '.join(get_args(Format))}, got {format!r}")

    if format == "nwpu" or (not format and nwpu.find_root(path)):
        name, labels = "nwpu", nwpu.read(path, holdout=holdout, negatives=negatives)
    else:
        tree = Tree(path)
        name = _SAME_AS.get(format, format) if format else _recognise(path, tree)
        labels = _READERS[name].read(path, tree)
    if not labels.entries:
        causes = "".join(f". {what}: {names[0]}" for what, names in labels.problems.items())
        raise InputError(f"{path} holds no labelled image in the {name} format{causes}")
    return complete_split(labels.as_dataset(name), holdout)


def _recognise(path: Path, tree: Tree) -> str:
    if path.is_file() and path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    found = [name for name, reader in _READERS.items() if reader.find(tree)]
    if len(found) > 1:
        raise InputError(f"{path} holds {' and '.join(found)} labels; choose with --format")
    if found:
        return found[0]
    # A damaged file looks like nothing, and its reader can say what is wrong with it.
    for suffix, name in {".json": "coco", ".xml": "voc", ".yaml": "yolo"}.items():
        if tree.files(suffix):
            return name
    raise InputError(
        f"{path} holds no labels that look like NWPU VHR-10, Pascal VOC, COCO, DOTA, VisDrone, "
        "or YOLO with a data.yaml; give the folder above the images and labels, or --format"
    )
