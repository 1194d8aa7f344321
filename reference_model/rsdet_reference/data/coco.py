"""COCO JSON: one file, or a folder with a file for each split."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rsdet_reference.data.dataset import Annotation, Dataset, Sample, Split, left_out, read_text
from rsdet_reference.errors import InputError

_SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# These lie beside COCO's own box files, and list the same images again.
_OTHER_TASKS = (".", "captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


def find_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    found = (*path.glob("*.[jJ][sS][oO][nN]"), *path.glob("*/*.[jJ][sS][oO][nN]"))
    return sorted(file for file in found if not file.name.startswith(_OTHER_TASKS))


def read_coco(path: Path, files: list[Path]) -> Dataset:
    documents = {file: _parse(file) for file in files}
    # A folder may hold other JSON too, such as a tool's settings or a model's results.
    others = [file for file, document in documents.items() if not _is_coco(document)]
    documents = {file: document for file, document in documents.items() if file not in others}
    if not documents:
        raise InputError(f"{files[0]} is not COCO JSON, with images, annotations and categories")

    categories = _read_categories(documents)
    reader = _Reader(labels={category: label for label, category in enumerate(categories)})
    for file, document in documents.items():
        reader.read(file, document)
    if reader.missing and not reader.samples:
        raise InputError(
            f"none of the images that {next(iter(documents))} lists was found, such as "
            f"{reader.missing[0]}; put them beside that file, or in a folder named images"
        )
    notes = left_out("JSON files that are not COCO", [file.name for file in others])
    notes += left_out("images that were not found", reader.missing)
    notes += left_out("boxes without an area, in", reader.flat)
    return Dataset(path, list(categories.values()), list(categories), reader.samples, notes)


@dataclass
class _Reader:
    labels: dict[int, int]  # by category id
    samples: list[Sample] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    flat: list[str] = field(default_factory=list)
    listed_in: dict[Path, Path] = field(default_factory=dict)

    def read(self, file: Path, document: dict[str, Any]) -> None:
        names = _read_image_names(file, document)
        annotations: dict[str, list[Annotation]] = {image_id: [] for image_id in names}
        for index, entry in enumerate(document["annotations"]):
            with _explained(file, f"annotations[{index}]"):
                image_id, annotation = str(entry["image_id"]), self._annotation(entry)
                if image_id not in names:
                    raise ValueError(f"no image has the id {image_id}")
            x1, y1, x2, y2 = annotation.box
            if x1 == x2 or y1 == y2:
                self.flat.append(names[image_id])
            else:
                annotations[image_id].append(annotation)

        split = _split_named(file.stem) or _split_named(file.absolute().parent.name) or "train"
        folders = _image_folders(file, split)
        for image_id, name in names.items():
            image = next((folder / name for folder in folders if (folder / name).is_file()), None)
            if image is None:
                self.missing.append(name)
            elif (earlier := self.listed_in.get(real := image.resolve())) is not None:
                raise InputError(
                    f"{image} is listed in {earlier} and again in {file}; "
                    "list each image once, or give one JSON file in place of the folder"
                )
            else:
                self.listed_in[real] = file
                self.samples.append(Sample.of(image, annotations[image_id], split))

    def _annotation(self, entry: dict[str, Any]) -> Annotation:
        box = [float(value) for value in entry["bbox"]]
        if len(box) != 4 or not all(map(math.isfinite, box)) or min(box[2:]) < 0:
            raise ValueError(f"bbox must be [x, y, width, height], found {entry['bbox']}")
        if (category := int(entry["category_id"])) not in self.labels:
            raise ValueError(f"no category has the id {category}")
        x, y, width, height = box
        crowd = bool(int(entry.get("iscrowd") or 0))
        return Annotation((x, y, x + width, y + height), self.labels[category], crowd)


def _parse(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from error


def _is_coco(document: Any) -> bool:
    keys = ("images", "annotations", "categories")
    return isinstance(document, dict) and all(isinstance(document.get(k), list) for k in keys)


@contextmanager
def _explained(file: Path, entry: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{file}: {entry} has no {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{file}: {entry}: {error}") from error


def _read_categories(documents: dict[Path, Any]) -> dict[int, str]:
    names: dict[int, str] = {}
    for file, document in documents.items():
        for index, entry in enumerate(document["categories"]):
            with _explained(file, f"categories[{index}]"):
                category, name = int(entry["id"]), str(entry["name"]).strip()
                if names.setdefault(category, name) != name:
                    raise ValueError(f"id {category} is both {names[category]!r} and {name!r}")
    return dict(sorted(names.items()))


def _read_image_names(file: Path, document: dict[str, Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    for index, entry in enumerate(document["images"]):
        with _explained(file, f"images[{index}]"):
            if (image_id := str(entry["id"])) in names:
                raise ValueError(f"an earlier image has the id {image_id} too")
            names[image_id] = str(entry["file_name"]).replace("\\", "/")
    return names


def _split_named(name: str) -> Split | None:
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def _image_folders(file: Path, split: Split) -> list[Path]:
    """Where a file's images may lie, the split's own folders first: splits often reuse names."""
    roots = [file.parent]
    if file.absolute().parent.name.lower().startswith("annotation"):
        roots.append(file.absolute().parent.parent)
    shared = [folder for root in roots for folder in (root, root / "images") if folder.is_dir()]
    own = [
        child
        for folder in shared
        for child in sorted(folder.iterdir())
        if _split_named(child.name) == split and child.is_dir()
    ]
    own.sort(key=lambda folder: not file.stem.endswith(folder.name))  # train2017, not train2014
    return [*own, *(folder / "images" for folder in own), *shared]
