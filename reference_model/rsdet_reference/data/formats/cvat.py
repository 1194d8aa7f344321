"""CVAT's own XML, "CVAT for images 1.1": one file for a job, a task or a project."""

import math
from pathlib import Path

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels, around, grouped
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listing import NOT_FOUND, ImageFinder
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.data.splits.names import split_named
from rsdet_reference.errors import InputError, cause_of
from rsdet_reference.parsing import Element, numbers, read_xml

_WITH_AN_AREA = ("box", "polygon", "ellipse", "mask")


def find(tree: Tree) -> list[Path]:
    # A folder of VOC's has a file for each image, so its first few speak for all.
    files = (folder / name for folder, names in tree.files(".xml").items() for name in names[:20])
    return [file for file in files if starts_like(file, rb"<annotations[\s>]")]


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path)
    for file in tree.paths(".xml"):
        if (document := read_xml(file)).tag != "annotations":
            labels.note("Left out XML files that are not CVAT's", file)
            continue
        if document.find("track") is not None:
            raise InputError(f'{file} holds tracks in a video; export it as "CVAT for images 1.1"')
        finder = ImageFinder(file, own := split_named(file.stem) or tree.split_of(file.parent))
        of_task = document.findtext("meta/*/subset") or ""
        for element in document.iterchildren("image"):
            name, subset = element.get("name", "").strip(), element.get("subset", of_task)
            split = split_named(subset) or own
            labels.split_is_stated |= bool(split)
            # A project's export has a folder for each subset.
            inside = (folder / subset / name for folder in finder.folders)
            if image := next(filter(Path.is_file, inside), None) or finder.find(name):
                entry = Entry(image, _annotations(file, element, image, labels), split)
                sides = element.get("height", ""), element.get("width", "")
                labels.add_listed(file, entry.stating(*sides))
            else:
                labels.note_missing(NOT_FOUND, name, split)
    return labels


def _annotations(file: Path, element: Element, image: Path, labels: Labels) -> list[Annotation]:
    found = []
    for shape in element:
        if shape.tag in _WITH_AN_AREA:
            difficult = shape.findtext("attribute[@name='difficult']")
            try:
                own = _annotation(shape).difficult_if(difficult)
            except (KeyError, ValueError) as error:
                place = f"{file}, line {shape.sourceline}"
                raise InputError(f"{place}: <{shape.tag}>{cause_of(error)}") from error
            found.append((own, shape.get("group_id", "").lstrip("0") or None))
        elif shape.tag != "tag":  # which describes the whole image
            labels.note("Left out points, lines, skeletons and cuboids", image)
    return grouped(found)


def _annotation(shape: Element) -> Annotation:
    def values(*names: str) -> list[float]:
        return numbers(shape.attrib[name] for name in names)

    if not (label := shape.get("label", "").strip()):
        raise KeyError("label")
    radians = math.radians(*numbers([shape.get("rotation") or "0"]))
    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.attrib["points"].strip("; ").split(";")]
        if any(len(point) != 2 for point in points):
            raise ValueError("expected points as x,y;x,y;x,y")
        return Annotation.outlined(numbers(v for point in points for v in point), label)
    if shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        return Annotation((x, y, x + width, y + height), label)
    if shape.tag == "box":
        return Annotation.outlined(values("xtl", "ytl", "xbr", "ybr"), label).turned(radians)
    x, y, a, b = values("cx", "cy", "rx", "ry")
    cos, sin = math.cos(radians), math.sin(radians)
    tight = around(x, y, 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos))
    return Annotation(around(x, y, 2 * a, 2 * b), label).turned(radians)._replace(box=tight)
