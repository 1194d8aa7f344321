"""Recognising a dataset's format, and reading it."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from rsdet_reference.config import Format, LabelSize, ReadingOptions
from rsdet_reference.config.groups import as_pairs
from rsdet_reference.data.dataset import Dataset
from rsdet_reference.data.formats import nwpu
from rsdet_reference.data.formats.areas import noting_partial_labels, within_areas
from rsdet_reference.data.formats.assemble import assemble
from rsdet_reference.data.formats.detect_format import read_labels, surroundings
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.splits.given import follow_given_split
from rsdet_reference.data.splits.make import complete_split
from rsdet_reference.errors import InputError

PathLike = str | os.PathLike[str]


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
    path: PathLike,
    *,
    format: Format | None = None,
    labels: PathLike | Sequence[PathLike] | None = None,
    class_field: str | None = None,
    class_name: str | None = None,
    box_size: float | None = None,
    areas: PathLike | None = None,
    splits: Mapping[str, object] | Sequence[str] | None = None,
    label_size: LabelSize | None = None,
    holdout: bool = False,
    negatives: bool = False,
) -> Dataset:
    """Read a dataset's labels. Images are decoded only to tell whether they are copies.

    Args:
        path: The dataset's folder, a file that labels many images, or one labelled image.
        format: By default it is recognised from the files.
        labels: GIS layers, CSV files or Label Studio exports, where they are not simply those in
            the dataset. `FILE.gpkg:NAME` is one layer of a file.
        class_field: The column that names the class, or "none" to go by the layer's name.
        class_name: One class for all the objects of layers or CSV files.
        box_size: The side of the box around a point or line of a layer, in metres.
        areas: A layer of the polygons in which every object is labelled, or "all".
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
    sources = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
    options = ReadingOptions(
        labels=list(map(str, sources)),
        class_field=class_field,
        class_name=class_name,
        box_size=box_size,
        areas=str(areas) if areas else None,
    )

    if format == "nwpu" or (not (format or labels) and nwpu.find_root(path)):
        name, tree = "nwpu", Tree(path)
        found = nwpu.read(path, holdout=holdout, negatives=negatives)
    else:
        name, found, tree = read_labels(path, format, options)
    if found.entries:
        named = as_pairs(splits) if isinstance(splits, Mapping) else splits
        if named or not found.split_is_stated:  # otherwise no list is looked for
            tree = surroundings(path, tree)
        follow_given_split(found, tree, [named] if isinstance(named, str) else named)
    if not found.entries:
        causes = "".join(f". {what}: {names[0]}" for what, names in found.problems.items())
        raise InputError(f"{path} holds no labelled image in the {name} format{causes}")
    data = assemble(found, name, "real" if found.unit_is_certain else label_size)
    if options.areas_layer:
        data = within_areas(data, options.areas_layer)
    elif name == "layer" and not options.areas:
        data = noting_partial_labels(data)
    return complete_split(replace(data, made_val=found.made_val, has_areas=bool(areas)), holdout)
