"""Pascal VOC's XML, a file for each image, and its relatives in DIOR, RSOD, SSDD and FAIR1M."""

import math
from collections.abc import Iterable
from pathlib import Path

from rsdet_reference.data.formats.sniffing import folders_like
from rsdet_reference.data.labels import Annotation, Box, Entry, Labels, around, enclosing, turned
from rsdet_reference.data.tree import Folders, Tree
from rsdet_reference.errors import InputError
from rsdet_reference.parsing import Element, numbers, read_xml

_SHAPES = ("bndbox", "robndbox", "rotated_bndbox", "polygon", "points")  # in order of preference


def find(tree: Tree) -> Folders:
    return folders_like(tree.files(".xml"), rb"<annotation[\s>]")


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path)
    for image, file, split in tree.pairs(tree.files(".xml"), labels):
        if _tag(document := read_xml(file)) == "annotation":
            parts = _children(document)
            annotations = _annotations(file, document)
            labels.entries.append(Entry(image, annotations, split, _shape(parts.get("size"))))
        else:
            labels.note("Left out XML files that hold no <annotation>", file)
    return labels


def _annotations(file: Path, holder: Iterable[Element]) -> list[Annotation]:
    """The objects at any depth. A shape that belongs to none would be an object lost."""
    found = []
    for element in holder:
        if (tag := _tag(element)) == "object":
            try:
                found += _of_object(element)
            except ValueError as error:
                place = f"{file}, line {element.sourceline}"
                raise InputError(f"{place}: in this object, {error}") from error
            found += _annotations(file, element.findall("object"))
        elif tag in _SHAPES:
            raise InputError(f"{file}, line {element.sourceline}: this <{tag}> is in no <object>")
        elif len(element):
            found += _annotations(file, element)
    return found


def _of_object(element: Element) -> list[Annotation]:
    parts = _children(element)
    named = _children(parts["possibleresult"]) if "possibleresult" in parts else parts
    if not (name := _text(named, "name")):
        raise ValueError("it has no <name>")
    tags = (parts[shape].tag for shape in _SHAPES if shape in parts)
    by_tag = (list(filter(None, map(_box, element.iterchildren(tag)))) for tag in tags)
    if not (boxes := next(filter(None, by_tag), None)):
        raise ValueError("it has no <bndbox> with xmin, ymin, xmax and ymax, and no rotated box")
    degrees = _text(parts, "rotation")  # CVAT keeps an angle beside the unturned box
    for attribute in map(_children, parts.get("attributes", ())):
        if _text(attribute, "name") == "rotation":
            degrees = _text(attribute, "value")
    radians = math.radians(*numbers([degrees])) if degrees else 0
    difficult = _text(parts, "difficult").lower() in ("1", "1.0", "true")
    return [Annotation(turned(b, radians), name, "difficult" if difficult else None) for b in boxes]


def _box(shape: Element) -> Box | None:
    fields = [(_tag(element), element.text or "") for element in shape.iterdescendants()]
    xs, ys = ([text for tag, text in fields if tag[0] == axis] for axis in "xy")
    if len(xs) == len(ys) > 1:
        return enclosing(numbers(value for point in zip(xs, ys, strict=True) for value in point))
    if points := [text.split(",") for tag, text in fields if tag == "point"]:
        return enclosing(numbers(value for x, y in points for value in (x, y)))
    try:  # roLabelImg's
        *box, angle = numbers([dict(fields)[tag] for tag in ("cx", "cy", "w", "h", "angle")])
    except KeyError:
        return None
    if abs(angle) > 2 * math.pi + 1e-3:
        raise ValueError(f"<angle> must be in radians, found {angle:g}")
    return turned(around(*box), angle)


def _shape(size: Element | None) -> tuple[float, float] | None:
    sides = {} if size is None else _children(size)
    try:
        return float(_text(sides, "height")), float(_text(sides, "width"))
    except ValueError:
        return None  # the image's own size is all there is


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: Element) -> dict[str, Element]:
    """The first child with each tag."""
    return {_tag(child): child for child in reversed(element)}


def _text(parts: dict[str, Element], tag: str) -> str:
    return (parts[tag].text or "").strip() if tag in parts else ""
