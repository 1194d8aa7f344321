"""COCO JSON: one file, or a folder with a file for each split."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from rsdet_reference.data.formats.annotations import Annotation, Entry, Ignore, Labels, enclosing
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listing import NOT_FOUND, ImageFinder
from rsdet_reference.data.formats.sniffing import mentions
from rsdet_reference.data.splits.names import split_named
from rsdet_reference.errors import InputError, cause_of
from rsdet_reference.imagery import list_images
from rsdet_reference.parsing import read_json
from rsdet_reference.text import folded

# These lie beside COCO's own box files, and list the same images again.
_OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")


def find(tree: Tree) -> list[Path]:
    return [file for file in _json_files(tree) if mentions(file, b'"categories"')]


def read(path: Path, tree: Tree) -> Labels:
    labels, documents = Labels(path), {}
    for file in (files := [path] if path.is_file() else _json_files(tree)):
        # A folder may hold other JSON too, such as a tool's settings or a model's results.
        if _is_coco(document := read_json(file)):
            documents[file] = document
        else:
            labels.note("Left out JSON files that are not COCO", file)
    if not documents:
        raise InputError(
            f"{(files or [path])[0]} is not COCO JSON, with images, annotations and categories"
        )

    if any(document["annotations"] for document in documents.values()):
        for file in [file for file, document in documents.items() if not document["annotations"]]:
            labels.note("Left out JSON files without any annotation", file)
            del documents[file]
    labels.classes = _read_categories(documents)
    index = {category: label for label, category in enumerate(labels.classes)}
    for file, document in documents.items():
        split = split_named(file.stem) or tree.split_of(file.parent)
        labels.split_is_stated |= bool(split)
        finder = ImageFinder(file, split)
        for entry in _read_images(file, document, index, labels):
            if image := finder.find(str(entry.image)):
                labels.add_listed(file, entry._replace(image=image, split=split))
            else:
                labels.note_missing(NOT_FOUND, str(entry.image), split)
    for folder in sorted({image.parent for image in labels.listed_in}) if path.is_dir() else ():
        for image in (image for image in list_images(folder) if image not in labels.listed_in):
            labels.note("Left out images that no JSON file lists", image)
    return labels


def _json_files(tree: Tree) -> list[Path]:
    return [file for file in tree.paths(".json") if not file.name.startswith(_OTHER_TASKS)]


def _is_coco(document: Any) -> bool:
    keys = ("images", "annotations", "categories")
    return isinstance(document, dict) and all(isinstance(document.get(k), list) for k in keys)


@contextmanager
def _explained(file: Path, document: dict[str, Any], section: str) -> Iterator[Iterator[Any]]:
    """Gives a section's entries, and names the one that its reader stumbles over."""
    entries = iter(document[section])
    try:
        yield entries
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        index = len(document[section]) - len(list(entries)) - 1
        raise InputError(f"{file}: {section}[{index}]{cause_of(error)}") from error


def _read_categories(documents: dict[Path, Any]) -> dict[int, str]:
    names: dict[int, str] = {}
    for file, document in documents.items():
        with _explained(file, document, "categories") as section:
            for entry in section:
                if entry["name"] is None:
                    raise KeyError("name")
                category, name = int(entry["id"]), str(entry["name"]).strip()
                if folded(names.setdefault(category, name)) != folded(name):
                    raise ValueError(f"id {category} is both {names[category]!r} and {name!r}")
    return dict(sorted(names.items()))


def _read_images(
    file: Path, document: dict[str, Any], index: dict[int, int], labels: Labels
) -> list[Entry]:
    entries: dict[str, Entry] = {}
    with _explained(file, document, "images") as section:
        for image in section:
            if (image_id := _id(image["id"])) in entries:
                raise ValueError(f"an earlier image has the id {image_id} too")
            name, stated = Path(str(image["file_name"]).strip()), None
            if image.get("height") and image.get("width"):
                stated = float(image["height"]), float(image["width"])
            entries[image_id] = Entry(name, [], None, stated, image["id"])
    with _explained(file, document, "annotations") as section:
        for entry in section:
            if (image_id := _id(entry["image_id"])) not in entries:
                raise ValueError(f"no image has the id {image_id}")
            if (outline := _outline(entry.get("segmentation"))) is None:
                labels.note_damage(str(entries[image_id].image))
            entries[image_id].annotations.append(_annotation(entry, outline or (), index))
    return list(entries.values())


def _id(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _annotation(
    entry: dict[str, Any], outline: tuple[float, ...], labels: dict[int, int]
) -> Annotation:
    if not entry.get("bbox") and outline:
        x1, y1, x2, y2 = enclosing(outline)
        box, degrees = [x1, y1, x2 - x1, y2 - y1], 0.0
    else:
        attributes = entry.get("attributes")  # where CVAT keeps an angle, beside the unturned box
        degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
        box = [float(value) for value in entry["bbox"]]
    if len(box) != 4 or not math.isfinite(sum(box) + degrees) or min(box[2:]) < 0:
        raise ValueError(f"bbox must be [x, y, width, height], found {box}")
    if (category := int(entry["category_id"])) not in labels:
        raise ValueError(f"no category has the id {category}")
    ignore: Ignore = None
    if int(entry.get("iscrowd") or 0):
        ignore = "crowd"
    elif int(entry.get("ignore") or 0):  # as converters from VOC write its `difficult`
        ignore = "difficult"
    x, y, width, height = box
    corners = outline if len(outline) > 4 and not degrees else None
    found = Annotation((x, y, x + width, y + height), labels[category], ignore, corners)
    return found.turned(math.radians(degrees))


def _outline(segmentation: Any) -> tuple[float, ...] | None:
    """The points of all its polygons, or None if they are damaged. A mask has no points."""
    if not (isinstance(segmentation, list) and segmentation):
        return ()
    try:
        parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
        values = tuple(map(float, chain.from_iterable(parts)))
    except (TypeError, ValueError):
        return None
    return values if len(values) % 2 == 0 and math.isfinite(sum(values)) else None
