"""LabelMe and X-AnyLabeling: a JSON file of shapes for each image."""

import math
from pathlib import Path
from typing import Any

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels, around, grouped
from rsdet_reference.data.formats.file_tree import Folders, Tree
from rsdet_reference.data.formats.sniffing import folders_like
from rsdet_reference.errors import InputError, cause_of
from rsdet_reference.parsing import numbers, read_json

LOOK = rb'"(shapes|imagePath|imageData)"\s*:'
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def find(tree: Tree) -> Folders:
    return folders_like(tree.files(".json"), LOOK)


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path)
    for image, file, split in tree.pairs(tree.files(".json"), labels):
        document, annotations = read_json(file), []
        if not (isinstance(document, dict) and isinstance(document.get("shapes"), list)):
            raise InputError(f"{file} is not LabelMe's JSON, with a list of shapes")
        place = "its image's size"
        try:
            sides = document.get("imageHeight"), document.get("imageWidth")
            height, width = numbers(side or "0" for side in sides)
            for index, shape in enumerate(document["shapes"]):
                place = f"shapes[{index}]"
                if shape.get("shape_type") in _WITHOUT_AREA:
                    labels.note("Left out points and lines, which have no area", file)
                else:
                    own = _annotation(shape).difficult_if(shape.get("difficult"))
                    annotations.append((own, shape.get("group_id")))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{file}: {place}{cause_of(error)}") from error
        labels.entries.append(Entry(image, grouped(annotations), split, (height, width)))
    return labels


def _annotation(shape: dict[str, Any]) -> Annotation:
    """Rectangles have two corners or four, and a rotated one's are already turned."""
    points = numbers(value for x, y in shape["points"] for value in (x, y))
    if len(points) < 4:
        raise ValueError("it needs two points or more")
    if shape["label"] is None or not (name := str(shape["label"]).strip()):
        raise ValueError("it has no label")
    if shape.get("shape_type") == "circle":  # its centre, and a point on its edge
        side = 2 * math.dist(points[:2], points[2:4])
        return Annotation(around(points[0], points[1], side, side), name)
    return Annotation.outlined(points, name)
