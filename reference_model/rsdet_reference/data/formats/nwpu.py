"""NWPU VHR-10, as it is distributed, or with the outlines that others drew for it."""

import re
from pathlib import Path

from rsdet_reference.data.formats import coco
from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.sample import Split
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import list_images
from rsdet_reference.parsing import read_rows

CLASS_NAMES = (
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
)
_LABELS, _POSITIVES, _NEGATIVES = "ground truth", "positive image set", "negative image set"
_OUTLINES = "annotations.json"
_NUMBER = r"\s*(-?\d+(?:\.\d*)?)\s*"
_POINT = rf"\s*\({_NUMBER},{_NUMBER}\)\s*"
_LINE = re.compile(rf"{_POINT},{_POINT},\s*(\d+)\s*")


def find_root(path: Path) -> Path | None:
    """The dataset's folder: `path`, or the one inside it that the archive unpacks to."""
    candidates = [path, *_folders(path).values()] if path.is_dir() else []
    if path.name == _OUTLINES:
        candidates.append(path.parent)
    return next((c for c in candidates if {_LABELS, _POSITIVES} <= _folders(c).keys()), None)


def read(path: Path, *, holdout: bool, negatives: bool) -> Labels:
    if not (root := find_root(path)):
        raise InputError(f"{path} lacks NWPU VHR-10's folders '{_POSITIVES}' and '{_LABELS}'")
    folders = _folders(root)
    labels = _read_outlines(path, holdout) if path.is_file() else _read_boxes(root, holdout)
    labels.split_is_stated, labels.made_val = True, holdout
    if negatives:
        if _NEGATIVES not in folders:
            raise InputError(f"{root} has no folder '{_NEGATIVES}', which --negatives needs")
        # All go to training, so that scores with and without them stay comparable.
        labels.entries += [Entry(image, [], "train") for image in list_images(folders[_NEGATIVES])]
    return labels


def _read_outlines(file: Path, holdout: bool) -> Labels:
    labels = coco.read(file, Tree(file))
    labels.classes = {number: name.replace("_", " ") for number, name in labels.classes.items()}
    labels.entries = [e._replace(split=_split_of(e.image, holdout)) for e in labels.entries]
    return labels


def _read_boxes(root: Path, holdout: bool) -> Labels:
    folders, labels = _folders(root), Labels(root, dict(enumerate(CLASS_NAMES, start=1)))
    label_files = {
        path.stem: path
        for path in sorted(folders[_LABELS].iterdir())
        if path.suffix.lower() == ".txt" and not path.name.startswith(".")
    }
    for image in list_images(folders[_POSITIVES]):
        if file := label_files.pop(image.stem, None):
            annotations = read_rows(file, _annotation)
            labels.entries.append(Entry(image, annotations, _split_of(image, holdout)))
        else:
            labels.note("Left out images without a label file", image.name)
    for file in label_files.values():
        split = _split_of(file, holdout) if file.stem.isdecimal() else None
        labels.note_missing("Left out label files without an image", file.name, split)
    return labels


def _folders(path: Path) -> dict[str, Path]:
    return {child.name.lower(): child for child in sorted(path.iterdir()) if child.is_dir()}


def _split_of(image: Path, holdout: bool) -> Split:
    """The dataset has no split of its own, so ours goes by each image's number."""
    if not image.stem.isdecimal():
        raise InputError(f"{image} needs a number for a name, like 001.jpg: the split goes by it")
    number = int(image.stem)
    if number % 5 == 0:
        return "test"
    return "val" if holdout and number % 10 == 1 else "train"


def _annotation(line: str) -> Annotation:
    if not (match := _LINE.fullmatch(line)):
        raise ValueError("expected (x1,y1),(x2,y2),class")
    x1, y1, x2, y2, class_id = map(float, match.groups())
    if not 1 <= class_id <= len(CLASS_NAMES):
        raise ValueError("the class must be from 1 to 10")
    if x2 <= x1 or y2 <= y1:
        raise ValueError("the second corner must lie right of and below the first")
    return Annotation((x1, y1, x2, y2), int(class_id) - 1)
