"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with shapes in percent."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rsdet_reference.config import ReadingOptions
from rsdet_reference.data.formats.annotations import Annotation, Labels, around
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listing import Listed, with_listed_images
from rsdet_reference.data.formats.sniffing import mentions
from rsdet_reference.errors import InputError, cause_of
from rsdet_reference.imagery import IMAGE_SUFFIXES
from rsdet_reference.parsing import numbers, read_json

_AROUND_THE_PATH = re.compile(r".*\?d=|\?.*")  # as in /data/local-files/?d=PATH
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]*$)")

Region = dict[str, Any]


def find(tree: Tree) -> list[Path]:
    return [file for file in tree.paths(".json") if mentions(file, b'"original_width"')]


def read(path: Path, tree: Tree, files: Sequence[Path], _: ReadingOptions) -> Labels:
    labels = Labels(path, in_shares=True)
    return with_listed_images(labels, tree, ((file, _listed(file, labels)) for file in files))


def _listed(file: Path, labels: Labels) -> Listed:
    tasks, by_image = read_json(file), {}
    for index, task in enumerate(tasks if isinstance(tasks, list) else [tasks]):
        try:
            name, regions = _image_of(task), _regions_of(task)
            if regions is None:
                labels.note("Left out tasks that were skipped or not done", name)
                continue
            if name in by_image or len(task.get("annotations", ())) > 1:
                labels.note("Took one of several annotations of an image", name)
            by_image[name] = list(_annotations(regions, labels, name))
        except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
            raise InputError(f"{file}: task {index + 1}{cause_of(error)}") from error
    return Listed({(name, _UPLOAD_PREFIX.sub("", name)): own for name, own in by_image.items()})


def _image_of(task: dict[str, Any]) -> str:
    fields = task["data"] if isinstance(task.get("data"), dict) else task
    texts = {field: own for field, own in fields.items() if isinstance(own, str)}
    paths = {field: unquote(_AROUND_THE_PATH.sub("", own)) for field, own in texts.items()}
    images = (own for own in paths.values() if Path(own).suffix.lower() in IMAGE_SUFFIXES)
    if not (name := paths.get("image") or next(images, None)):
        raise ValueError("it names no image, as a task of Label Studio's does")
    return name


def _regions_of(task: dict[str, Any]) -> list[Region] | None:
    """Those of the annotation that is marked as the truth, or else of the last one."""
    if "annotations" not in task and "data" not in task:  # JSON-MIN
        lists = (own for own in task.values() if isinstance(own, list))
        regions = [r for own in lists for r in own if isinstance(r, dict) and "original_width" in r]
        # A shape and its label may be two regions at one place, of which the second has all.
        labelled = {_place_of(region) for region in regions if _names_of(region)}
        regions = [r for r in regions if _names_of(r) or _place_of(r) not in labelled]
        return regions if regions or task.get("annotation_id") else None
    done = [own for own in task.get("annotations", ()) if not own.get("was_cancelled")]
    if not done:
        return None
    chosen = max(reversed(done), key=lambda own: own.get("ground_truth") is True)
    by_id: dict[object, Region] = {}  # a shape and its label may be two results with one id
    for index, result in enumerate(chosen["result"]):
        if "original_width" in result:
            by_id.setdefault(result.get("id", index), {}).update(result | result["value"])
    return list(by_id.values())


def _names_of(region: Region) -> list[Any]:
    return [own for field, own in region.items() if field.endswith("labels") and own]


def _place_of(region: Region) -> str:
    return repr([region.get(key) for key in ("x", "y", "width", "height", "radiusX", "points")])


def _annotations(regions: list[Region], labels: Labels, image: str) -> Iterator[Annotation]:
    for region in regions:
        if not region.keys() & {"points", "height", "radiusX"}:
            labels.note("Left out key points and brush strokes", image)
            continue
        if not (names := _names_of(region)):
            raise ValueError("a shape has no label")
        name = str(names[0][0]).strip()
        if "points" in region:
            points = numbers(value for x, y in region["points"] for value in (x, y))
            yield Annotation.outlined(points, name).scaled(0.01, 0.01)
            continue
        # A rectangle turns about its first corner and an ellipse about its centre, in pixels.
        sizes = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
        keys = "x", "y", *sizes, "original_width", "original_height"
        x, y, a, b, width, height = numbers(region[key] for key in keys)
        box = around(x, y, 2 * a, 2 * b) if "radiusX" in region else (x, y, x + a, y + b)
        own = Annotation.outlined(box, name).scaled(width / 100, height / 100)
        radians = math.radians(*numbers([region.get("rotation") or "0"]))
        yield own.turned(radians, (x * width / 100, y * height / 100)).scaled(1 / width, 1 / height)
