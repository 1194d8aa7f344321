"""Recognising a dataset's format."""

import os
from dataclasses import replace
from pathlib import Path

from rsdet_reference.data import coco, nwpu
from rsdet_reference.data.dataset import Dataset
from rsdet_reference.errors import InputError


def read_dataset(
    path: str | os.PathLike[str], *, holdout: bool = False, negatives: bool = False
) -> Dataset:
    """Read the labels of NWPU VHR-10 or of a COCO dataset. No image is opened.

    Args:
        path: The dataset's folder, or one COCO JSON file.
        holdout: Where there is no `val` split, make one from some of the training images.
        negatives: Add NWPU's images without objects to the training split.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist; give a dataset's folder or a COCO JSON file")
    if root := nwpu.find_root(path):
        dataset = nwpu.read_nwpu(root, holdout=holdout, negatives=negatives)
    elif files := coco.find_files(path):
        dataset = coco.read_coco(path, files)
    else:
        raise InputError(
            f"{path} is neither NWPU VHR-10, with folders 'positive image set' and "
            "'ground truth', nor COCO, with JSON files in it or one folder down"
        )
    if not dataset.samples:
        raise InputError(f"{path} holds no labelled image")
    return _hold_out_a_tenth(dataset) if holdout and not dataset.split("val") else dataset


def _hold_out_a_tenth(dataset: Dataset) -> Dataset:
    held = set(sorted(dataset.split("train"), key=lambda sample: sample.path)[1::10])
    samples = [replace(s, split="val") if s in held else s for s in dataset.samples]
    return replace(dataset, samples=samples)
