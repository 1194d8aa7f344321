"""CSV with a row for each box: DeepForest's, with a header, and Keras RetinaNet's, without."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import shapely

from rsdet_reference.config import ReadingOptions
from rsdet_reference.data.formats.annotations import Annotation, Labels
from rsdet_reference.data.formats.class_column import class_column
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listing import Listed, users_files, with_listed_images
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.errors import InputError
from rsdet_reference.parsing import MOST_JSON_BYTES, numbers, read_text
from rsdet_reference.text import folded, from_cell

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_CORNERS = [f"{axis}{number}" for number in range(4) for axis in "xy"]
_HEADINGS = {
    "image": r"image(path|name|file)?|file(name|path)?|path",
    "xmin": "xmin|x1",
    "ymin": "ymin|y1",
    "xmax": "xmax|x2",
    "ymax": "ymax|y2",
    "geometry": "geometry",
    "height": "(image|img)?height",
    "width": "(image|img)?width",
    "angle": "(angle|rot(ation)?|theta|orientation)(deg(rees)?|rad(ians)?)?",
}
_RETINANET = ["image", *_SIDES, "class"]
_HEADER = rb"^(?=.*\bx[ _]?(min|1)\b).*\by[ _]?(max|2)\b|^(?=.*image_path).*\bgeometry\b"
_ROW = rb'\.[a-z]\w{1,3}[" ]*([,;\t][-+e\d." ]*){4}[,;\t]'


def find(tree: Tree) -> list[Path]:
    files = users_files(tree.paths(".csv", ".tsv"))
    return [file for file in files if starts_like(file, _HEADER + b"|" + _ROW)]


def read(path: Path, tree: Tree, files: Sequence[Path], options: ReadingOptions) -> Labels:
    return with_listed_images(Labels(path), tree, ((f, _listed(f, options)) for f in files))


def _listed(file: Path, options: ReadingOptions) -> Listed:
    header, rows = _table(file)
    known = _meanings(header)
    others = [(at, name) for at, name in enumerate(header) if name and at not in known.values()]
    spare = {name: [cells[at] for cells in rows.values()] for at, name in others}
    if column := class_column(file, spare, options, spare=True):
        known["class"] = header.index(column)
    listed = Listed()
    for line, cells in rows.items():
        row = {"class": options.class_name or "object"}
        row |= {meaning: from_cell(cells[at]) for meaning, at in known.items()}
        try:
            if not row["image"]:
                raise ValueError("it names no image")
            names, own = (row["image"],), _annotation(row)
            listed.annotations.setdefault(names, []).extend(own)
            if own and (shape := _stated_shape(row, own[0])):
                listed.shapes[names] = shape
        except (ValueError, shapely.errors.ShapelyError) as error:
            raise InputError(f"{file}, line {line}: {error}") from error
    return listed


def _stated_shape(row: dict[str, str], annotation: Annotation) -> tuple[float, float] | None:
    """TensorFlow's tables give the image's height and width. Others give the box's."""
    try:
        height, width = numbers([row["height"], row["width"]])
    except (KeyError, ValueError):
        return None
    x1, y1, x2, y2 = annotation.box
    return (height, width) if height * width > (x2 - x1 + 2) * (y2 - y1 + 2) else None


def _table(file: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and by their lines the rows below it and any title."""
    text = read_text(file, MOST_JSON_BYTES)
    # Where the decimal mark is a comma, spreadsheets part cells with semicolons.
    delimiter = next((d for d in "\t;" if re.search(f"({d}.*){{4}}", text[:4096])), ",")
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    header, rows = list[str](), {}
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if not header and _meanings(cells):
                header = cells
            elif not (header or any(cells[6:])) and cells[5:] and re.search(r"\.\w+$", cells[0]):
                header = _RETINANET
            if header and any(cells) and cells != header:
                if any(cells[len(header) :]):
                    raise csv.Error("it has more cells than there are columns")
                rows[reader.line_num] = cells + [""] * (len(header) - len(cells))
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}") from error
    if not header:
        raise InputError(f"{file} needs the columns image_path, xmin, ymin, xmax, ymax and label")
    if delimiter != ",":
        numeric = [at for own, at in _meanings(header).items() if own not in ("image", "geometry")]
        for cells, at in product(rows.values(), numeric):
            cells[at] = cells[at].replace(",", ".")
    return header, rows


def _meanings(header: Sequence[str]) -> dict[str, int]:
    """The columns of the image and the shape, or none if this is no header."""
    names, columns = [re.sub(r"[\W_]", "", folded(cell)) for cell in header], {}
    for meaning, pattern in _HEADINGS.items():
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            columns[meaning] = found[0]
    for form, first in product(("corner{1}{0}", "{0}{1}"), (0, 1)):
        wanted = [form.format(axis, number + first) for number in range(4) for axis in "xy"]
        if {*wanted} <= {*names}:
            columns |= zip(_CORNERS, map(names.index, wanted), strict=True)
            break
    has_shapes = columns.keys() & {"geometry", "x0"} or columns.keys() >= {*_SIDES}
    return columns if "image" in columns and has_shapes else {}


def _annotation(row: dict[str, str]) -> list[Annotation]:
    """A row without a box, or with one of zeros, says that its image has no objects."""
    corners = [row.get(name, "") for name in _CORNERS]
    sides = corners if any(corners) else [row.get(side, "") for side in _SIDES]
    outline = shapely.from_wkt(row.get("geometry") or "POLYGON EMPTY")
    if outline.area:
        points = numbers(shapely.get_coordinates(outline).ravel().tolist())
    elif not (any(sides) or outline.is_empty):
        raise ValueError("a point or line in pixels has no size; give boxes or polygons")
    elif not (any(sides) and any(points := numbers(sides))):
        return []
    elif not any(corners) and any(numbers([row.get("angle") or "0"])):
        raise ValueError("an angle may mean many things; give the corners as x1, y1, … x4, y4")
    elif not any(corners) and (points[0] > points[2] or points[1] > points[3]):
        raise ValueError(f"expected xmin, ymin, xmax and ymax, found {', '.join(sides)}")
    if not (name := row["class"]):
        raise ValueError("this box has no class")
    return [Annotation.outlined(points, name)]
