"""CSV with a row for each box: DeepForest's, with a header, and Keras RetinaNet's, without."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import shapely

from rsdet_reference.config import ReadingOptions
from rsdet_reference.data.formats.annotations import Annotation, Labels
from rsdet_reference.data.formats.class_column import CLASS_COLUMN
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.listing import Listing, users_files
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.errors import InputError
from rsdet_reference.parsing import MOST_JSON_BYTES, numbers, read_text
from rsdet_reference.text import folded

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_HEADINGS = {
    "image": r"image(path|name|file)?|file(name|path)?|path",
    "xmin": "xmin|x1",
    "ymin": "ymin|y1",
    "xmax": "xmax|x2",
    "ymax": "ymax|y2",
    "geometry": "geometry",
}
_RETINANET = {"image": 0, "xmin": 1, "ymin": 2, "xmax": 3, "ymax": 4, "class": 5}
_HEADER = rb"^(?=.*\bx[ _]?(min|1)\b).*\by[ _]?(max|2)\b|^(?=.*image_path).*\bgeometry\b"
_ROW = rb'\.[a-z]\w{1,3}[" ]*([,;\t][-+e\d." ]*){4}[,;\t]'


def find(tree: Tree) -> list[Path]:
    files = users_files([*tree.paths(".csv"), *tree.paths(".tsv")])
    return [file for file in files if starts_like(file, _HEADER + b"|" + _ROW)]


def read(path: Path, tree: Tree, files: Sequence[Path], options: ReadingOptions) -> Labels:
    listing = Listing(path, tree)
    for file in files:
        by_image: dict[str, list[Annotation]] = {}
        for line, row in _rows(file, options.class_field):
            try:
                if not row["image"]:
                    raise ValueError("it names no image")
                by_image.setdefault(row["image"], []).extend(_annotation(row))
            except (ValueError, shapely.errors.ShapelyError) as error:
                raise InputError(f"{file}, line {line}: {error}") from error
        for name, annotations in by_image.items():
            listing.add(file, [name], annotations)
    return listing.finished()


def _rows(file: Path, class_field: str | None) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row below the header and any title, by the meaning of its cells."""
    text = read_text(file, MOST_JSON_BYTES)
    # Where the decimal mark is a comma, spreadsheets part cells with semicolons.
    delimiter = next((d for d in "\t;" if re.search(f"({d}.*){{4}}", text[:4096])), ",")
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    columns, header = None, list[str]()
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if not any(cells) or cells == header:
                continue
            if not columns:
                if columns := _header(file, cells, class_field):
                    header = cells
                    continue
                if len(cells) < 6 or not re.search(r"\.\w+$", cells[0]) or any(cells[6:]):
                    continue
                columns = _RETINANET
            if any(cells[len(header or columns) :]):
                raise csv.Error("it has more cells than there are columns")
            row = {name: "".join(cells[at : at + 1]) for name, at in columns.items()}
            if delimiter != ",":
                row |= {side: row[side].replace(",", ".") for side in _SIDES if side in row}
            yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: {error}") from error
    if not columns:
        raise InputError(f"{file} needs the columns image_path, xmin, ymin, xmax, ymax and label")


def _header(file: Path, cells: list[str], class_field: str | None) -> dict[str, int] | None:
    names = [re.sub(r"[\W_]", "", folded(cell)) for cell in cells]
    columns = {}
    for meaning, pattern in _HEADINGS.items():
        if found := [at for at, name in enumerate(names) if re.fullmatch(pattern, name)]:
            columns[meaning] = found[0]
    if "image" not in columns or not ("geometry" in columns or columns.keys() >= {*_SIDES}):
        return None
    others = {at: folded(cell) for at, cell in enumerate(cells) if at not in columns.values()}
    others = {at: name for at, name in others.items() if name and class_field != "none"}
    if class_field:
        found = [at for at, name in others.items() if name == folded(class_field)]
    else:
        found = [at for at, name in others.items() if CLASS_COLUMN.fullmatch(name)] or [*others]
    if len(found) != 1 and (others or class_field not in (None, "none")):
        raise InputError(
            f"choose the class column of {file} with --class-field, or pass --class-field none "
            f"for one class. It has {', '.join(cells)}"
        )
    return columns | {"class": found[0]} if found else columns


def _annotation(row: dict[str, str]) -> list[Annotation]:
    """A row without a box, or with one of zeros, says that its image has no objects."""
    sides = [row.get(side, "") for side in _SIDES]
    outline = shapely.from_wkt(row.get("geometry") or "POLYGON EMPTY")
    if outline.area:
        points = numbers(shapely.get_coordinates(outline).ravel().tolist())
    elif not (any(sides) or outline.is_empty):
        raise ValueError("a point or line in pixels has no size; give boxes or polygons")
    elif not (any(sides) and any(points := numbers(sides))):
        return []
    elif points[0] > points[2] or points[1] > points[3]:
        raise ValueError(f"expected xmin, ymin, xmax and ymax, found {', '.join(sides)}")
    if not (name := row.get("class", "object")):
        raise ValueError("this box has no class")
    return [Annotation.outlined(points, name)]
