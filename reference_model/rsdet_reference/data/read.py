"""Recognising a dataset's format, and reading it."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from rsdet_reference.config import Format, LabelSize
from rsdet_reference.config.changes import as_pairs
from rsdet_reference.data.assembling import assemble
from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.formats import coco, cvat, dota, nwpu, visdrone, voc, yolo
from rsdet_reference.data.given_split import follow_given_split
from rsdet_reference.data.splits import complete_split
from rsdet_reference.data.tree import Tree
from rsdet_reference.errors import InputError

# Each has `find(tree)`, which gives the label files that look like its own, and `read`.
_READERS = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "dota": dota,
    "visdrone": visdrone,
    "cvat": cvat,
}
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
    splits: Mapping[str, object] | Sequence[str] | None = None,
    label_size: LabelSize | None = None,
    holdout: bool = False,
    negatives: bool = False,
) -> Dataset:
    """Read a dataset's labels. Images are decoded only to tell whether they are copies.

    Args:
        path: The dataset's folder, a COCO JSON file, a data.yaml, or one labelled image.
        format: By default it is recognised from the files.
        splits: The lists or folders that hold each split, such as {"test": "site-b"}, where their
            names don't say so.
        label_size: Where labels state another size than their image has, which of the two the
            boxes were drawn on.
        holdout: Where there is no `val` split, make one from some of the training images.
        negatives: Add NWPU's images without objects to the training split.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; give a dataset's folder")
    if format not in (None, *get_args(Format)):
        raise InputError(f"format must be one of {', '.join(get_args(Format))}, got {format!r}")
    if label_size not in (None, *get_args(LabelSize)):
        raise InputError(f"label_size must be stated or real, got {label_size!r}")

    tree = Tree(path)
    if format == "nwpu" or (not format and nwpu.find_root(path)):
        name, labels = "nwpu", nwpu.read(path, holdout=holdout, negatives=negatives)
    else:
        name = _SAME_AS.get(format, format) if format else _recognise(path, tree)
        labels = _READERS[name].read(path, tree)
    if labels.entries:
        named = as_pairs(splits) if isinstance(splits, Mapping) else splits
        if named or not labels.split_is_stated:  # otherwise no list is looked for
            tree = _surroundings(path, tree)
        follow_given_split(labels, tree, [named] if isinstance(named, str) else named)
    if not labels.entries:
        causes = "".join(f". {what}: {names[0]}" for what, names in labels.problems.items())
        raise InputError(f"{path} holds no labelled image in the {name} format{causes}")
    data = assemble(labels, name, label_size)
    return complete_split(replace(data, held_out=labels.held_out), holdout)


def _surroundings(path: Path, tree: Tree) -> Tree:
    """Where a dataset's lists may lie. A file may lie anywhere, so only its neighbours count."""
    return (
        Tree(path.parent, depth=2) if path.suffix.lower() in _BY_SUFFIX and path.is_file() else tree
    )


def _recognise(path: Path, tree: Tree) -> str:
    if path.is_file() and path.suffix.lower() in _BY_SUFFIX:
        return _BY_SUFFIX[path.suffix.lower()]
    found = [name for name, reader in _READERS.items() if reader.find(tree)]
    if len(found) > 1:
        raise InputError(f"{path} holds {' and '.join(found)} labels; choose with --format")
    if found or yolo.settings_files(tree):  # a data.yaml may name a folder elsewhere
        return found[0] if found else "yolo"
    # A damaged file looks like nothing, and its reader can say what is wrong with it.
    for suffix, name in {".json": "coco", ".xml": "voc", ".yaml": "yolo"}.items():
        if tree.files(suffix):
            return name
    raise InputError(
        f"{path} holds no labels that look like NWPU VHR-10, Pascal VOC, COCO, DOTA, VisDrone, "
        "CVAT, or YOLO with a data.yaml or classes.txt; give the folder above the images and "
        "labels, or --format"
    )
