"""Pascal VOC's XML, a file for each image, and its relatives in DIOR, RSOD, SSDD and FAIR1M."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels, around
from rsdet_reference.data.formats.file_tree import Folders, Tree
from rsdet_reference.data.formats.sniffing import folders_like
from rsdet_reference.errors import InputError
from rsdet_reference.parsing import Element, numbers, read_xml

_SHAPES = ("bndbox", "robndbox", "rotated_bndbox", "polygon", "points")  # in order of preference


def find(tree: Tree) -> Folders:
    return folders_like(tree.files(".xml"), rb"<annotation[\s>]")


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path)
    for image, file, split in tree.pairs(tree.files(".xml"), labels):
        if _tag(document := read_xml(file)) == "annotation":
            size = _children(_children(document).get("size", ()))
            entry = Entry(image, _annotations(file, document, labels), split)
            labels.entries.append(entry.stating(_text(size, "height"), _text(size, "width")))
        else:
            labels.note("Left out XML files that hold no <annotation>", file)
    return labels


def _annotations(file: Path, holder: Iterable[Element], labels: Labels) -> list[Annotation]:
    """The objects at any depth. A shape that belongs to none would be an object lost."""
    found = []
    for element in holder:
        if (tag := _tag(element)) == "object":
            try:
                found += _of_object(file, element, labels)
            except ValueError as error:
                place = f"{file}, line {element.sourceline}"
                raise InputError(f"{place}: in this object, {error}") from error
            found += _annotations(file, element.findall("object"), labels)
        elif tag in _SHAPES:
            raise InputError(f"{file}, line {element.sourceline}: this <{tag}> is in no <object>")
        elif len(element):
            found += _annotations(file, element, labels)
    return found


def _of_object(file: Path, element: Element, labels: Labels) -> list[Annotation]:
    parts = _children(element)
    named = _children(parts["possibleresult"]) if "possibleresult" in parts else parts
    if not (name := _text(named, "name")):
        raise ValueError("it has no <name>")
    tags = (parts[shape].tag for shape in _SHAPES if shape in parts)
    by_tag = ([_box(shape, name) for shape in element.iterchildren(tag)] for tag in tags)
    kinds = filter(None, (list(filter(None, boxes)) for boxes in by_tag))
    if not (boxes := next(kinds, None)):
        raise ValueError("it has no <bndbox> with xmin, ymin, xmax and ymax, and no rotated box")
    boxes = [box.difficult_if(_text(parts, "difficult")) for box in boxes]
    degrees = _text(parts, "rotation")  # CVAT keeps an angle beside the unturned box
    for attribute in map(_children, parts.get("attributes", ())):
        if _text(attribute, "name") == "rotation":
            degrees = _text(attribute, "value")
    if radians := math.radians(*numbers([degrees])) if degrees else 0:
        return [box.turned(radians) for box in boxes]
    if len(boxes) == 1 and not boxes[0].corners:  # a rotated box may stand beside the upright one
        try:
            return [boxes[0]._replace(corners=next(kinds, boxes)[0].corners)]
        except ValueError:
            labels.note_damage(file)
    return boxes


def _box(shape: Element, name: str) -> Annotation | None:
    fields = [(_tag(element), element.text or "") for element in shape.iterdescendants()]
    xs, ys = ([text for tag, text in fields if tag[0] == axis] for axis in "xy")
    if len(xs) == len(ys) > 1:
        corners = numbers(value for point in zip(xs, ys, strict=True) for value in point)
        return Annotation.outlined(corners, name)
    if points := [text.split(",") for tag, text in fields if tag == "point"]:
        return Annotation.outlined(numbers(v for x, y in points for v in (x, y)), name)
    try:  # roLabelImg's
        *box, angle = numbers([dict(fields)[tag] for tag in ("cx", "cy", "w", "h", "angle")])
    except KeyError:
        return None
    if abs(angle) > 2 * math.pi + 1e-3:
        raise ValueError(f"<angle> must be in radians, found {angle:g}")
    return Annotation(around(*box), name).turned(angle)


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: Sequence[Element]) -> dict[str, Element]:
    """The first child with each tag."""
    return {_tag(child): child for child in reversed(element)}


def _text(parts: dict[str, Element], tag: str) -> str:
    return (parts[tag].text or "").strip() if tag in parts else ""
