"""NWPU VHR-10, as it is distributed."""

import re
from pathlib import Path

from rsdet_reference.data.dataset import Annotation, Dataset, Sample, Split, left_out, read_text
from rsdet_reference.errors import InputError
from rsdet_reference.images import list_images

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
_NUMBER = r"\s*(-?\d+(?:\.\d*)?)\s*"
_POINT = rf"\s*\({_NUMBER},{_NUMBER}\)\s*"
_LINE = re.compile(rf"{_POINT},{_POINT},\s*(\d+)\s*")


def find_root(path: Path) -> Path | None:
    """The dataset's folder: `path`, or the one inside it that the archive unpacks to."""
    candidates = [path, *_folders(path).values()] if path.is_dir() else []
    return next((c for c in candidates if {_LABELS, _POSITIVES} <= _folders(c).keys()), None)


def read_nwpu(root: Path, *, holdout: bool, negatives: bool) -> Dataset:
    folders = _folders(root)
    label_files = {
        path.stem: path
        for path in sorted(folders[_LABELS].iterdir())
        if path.suffix.lower() == ".txt" and not path.name.startswith(".")
    }
    samples, unlabelled = [], []
    for image in list_images(folders[_POSITIVES]):
        if label_file := label_files.pop(image.stem, None):
            samples.append(Sample.of(image, _read_labels(label_file), _split_of(image, holdout)))
        else:
            unlabelled.append(image.name)
    if negatives:
        if _NEGATIVES not in folders:
            raise InputError(f"{root} has no folder '{_NEGATIVES}', which --negatives needs")
        # All go to training, so that scores with and without them stay comparable.
        samples += [Sample.of(image, [], "train") for image in list_images(folders[_NEGATIVES])]

    notes = left_out("images without a label file", unlabelled)
    notes += left_out("label files without an image", [p.name for p in label_files.values()])
    return Dataset(root, list(CLASS_NAMES), list(range(1, len(CLASS_NAMES) + 1)), samples, notes)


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


def _read_labels(path: Path) -> list[Annotation]:
    annotations = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"{where}: expected (x1,y1),(x2,y2),class but found {line[:80]!r}")
        x1, y1, x2, y2, class_id = map(float, match.groups())
        if not 1 <= class_id <= len(CLASS_NAMES):
            raise InputError(f"{where}: the class must be from 1 to 10, found {class_id:g}")
        if x2 <= x1 or y2 <= y1:
            raise InputError(f"{where}: the second corner must lie right of and below the first")
        annotations.append(Annotation((x1, y1, x2, y2), int(class_id) - 1))
    return annotations
