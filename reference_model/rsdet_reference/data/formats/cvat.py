"""CVAT's own XML, "CVAT for images 1.1": one file for a job, a task or a project."""

import math
from pathlib import Path

from rsdet_reference.data.formats.annotations import (
    Annotation,
    Entry,
    Ignore,
    Labels,
    around,
    grouped,
)
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listed_images import ImageFinder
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
    labels, listed_in = Labels(path), dict[Path, Path]()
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
            if not (image := next(filter(Path.is_file, inside), None) or finder.find(name)):
                labels.note_missing("Left out images that were not found", name, split)
            elif image in listed_in:
                raise InputError(
                    f"{image} is listed in {listed_in[image]} and again in {file}; "
                    "list each image once, or give one XML file in place of the folder"
                )
            else:
                listed_in[image] = file
                annotations = _annotations(file, element, image, labels)
                labels.entries.append(Entry(image, annotations, split, _shape(element)))
    return labels


def _annotations(file: Path, element: Element, image: Path, labels: Labels) -> list[Annotation]:
    found = []
    for shape in element:
        if shape.tag in _WITH_AN_AREA:
            try:
                found.append((_annotation(shape), shape.get("group_id", "").lstrip("0") or None))
            except (KeyError, ValueError) as error:
                raise InputError(
                    f"{file}, line {shape.sourceline}: <{shape.tag}>{cause_of(error)}"
                ) from error
        elif shape.tag != "tag":  # which describes the whole image
            labels.note("Left out points, lines, skeletons and cuboids", image)
    return grouped(found)


def _annotation(shape: Element) -> Annotation:
    def values(*names: str) -> list[float]:
        return numbers(shape.attrib[name] for name in names)

    if not (label := shape.get("label", "").strip()):
        raise KeyError("label")
    difficult = shape.findtext("attribute[@name='difficult']", "").strip().lower() in ("1", "true")
    ignore: Ignore = "difficult" if difficult else None
    radians = math.radians(*numbers([shape.get("rotation") or "0"]))
    if shape.tag == "polygon":
        points = [point.split(",") for point in shape.attrib["points"].strip("; ").split(";")]
        if any(len(point) != 2 for point in points):
            raise ValueError("expected points as x,y;x,y;x,y")
        return Annotation.outlined(numbers(v for point in points for v in point), label, ignore)
    if shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        return Annotation((x, y, x + width, y + height), label, ignore)
    if shape.tag == "box":
        return Annotation.outlined(values("xtl", "ytl", "xbr", "ybr"), label, ignore).turned(
            radians
        )
    x, y, a, b = values("cx", "cy", "rx", "ry")
    cos, sin = math.cos(radians), math.sin(radians)
    tight = around(x, y, 2 * math.hypot(a * cos, b * sin), 2 * math.hypot(a * sin, b * cos))
    return Annotation(around(x, y, 2 * a, 2 * b), label, ignore).turned(radians)._replace(box=tight)


def _shape(image: Element) -> tuple[float, float] | None:
    try:
        return float(image.get("height", "")), float(image.get("width", ""))
    except ValueError:
        return None  # the image's own size is all there is
