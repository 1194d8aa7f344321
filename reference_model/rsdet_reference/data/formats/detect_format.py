"""Finding a dataset's labels, and the reader for them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rsdet_reference.config import ReadingOptions
from rsdet_reference.data.formats import (
    coco,
    cvat,
    dota,
    label_studio,
    labelme,
    layers,
    table,
    visdrone,
    voc,
    yolo,
)
from rsdet_reference.data.formats.annotations import Labels
from rsdet_reference.data.formats.file_tree import Tree
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import LAYER_SUFFIXES, file_and_layer
from rsdet_reference.imagery import IMAGE_SUFFIXES

# Each has `find(tree)`, which gives the label files that look like its own, and `read`.
_READERS = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "dota": dota,
    "visdrone": visdrone,
    "cvat": cvat,
}
# These are handed their files, which may lie anywhere.
_OF_FILES = {"layer": layers, "csv": table, "label-studio": label_studio}
_ALL: dict[str, Any] = _READERS | {"labelme": labelme} | _OF_FILES
_BY_SUFFIX = {".json": "coco", ".yaml": "yolo", ".yml": "yolo", ".csv": "csv", ".tsv": "csv"}
_BY_SUFFIX |= dict.fromkeys(LAYER_SUFFIXES, "layer")
_JSON = {"layer": layers.AS_JSON, "label-studio": rb"\A\s*\[", "labelme": labelme.LOOK}


def read_labels(
    path: Path, format: str | None, options: ReadingOptions
) -> tuple[str, Labels, Tree]:
    """Also gives the format's name, and the files among which a split's lists may lie."""
    of_file = _format_of(path) if path.is_file() else None
    tree = Tree(path)
    if options.labels:
        name, files = _named(options.labels, format)
    else:
        name = format or of_file or _recognise(path, tree, options)
        name = "voc" if name in ("rsod", "dior") else name
        files = [path] if of_file else []
    if name not in _OF_FILES:
        return name, _ALL[name].read(path, tree), tree
    files = files or _ALL[name].find(tree) or _ALL[name].find(_neighbours(tree))
    if not files:
        raise InputError(f"{path} holds no labels in the {name} format; name them with --labels")
    tree = surroundings(path, tree)
    return name, _ALL[name].read(path, tree, files, options), tree


def surroundings(path: Path, tree: Tree) -> Tree:
    """Where its images and lists may lie. A file may lie anywhere, so only its neighbours count."""
    return Tree(path.parent, depth=2) if not tree.is_whole and _format_of(path) else tree


def _format_of(file: Path) -> str | None:
    suffix = file.suffix.lower()
    looks = (name for name, look in _JSON.items() if suffix == ".json" and starts_like(file, look))
    return next(looks, _BY_SUFFIX.get(suffix))


def _named(sources: Sequence[str], format: str | None) -> tuple[str, list[Path]]:
    """The files of --labels, which may name their folder, and their one format."""
    found: dict[str | None, list[Path]] = {}
    for source in sources:
        if not (file := file_and_layer(source)[0]).exists():
            raise InputError(f"{file} does not exist; give --labels a layer, CSV or JSON file")
        if file.is_dir():
            for name, reader in _OF_FILES.items():
                if format in (None, name) and (files := reader.find(Tree(file))):
                    found.setdefault(name, []).extend(files)
        else:
            found.setdefault(format or _format_of(file), []).append(Path(source))
    if len(found) != 1 or not found.keys() <= _OF_FILES.keys():
        raise InputError(
            "--labels takes GeoPackage, Shapefile and GeoJSON layers, or CSV files, or Label "
            f"Studio's JSON, and got {', '.join(sources)}. Other labels belong in the dataset"
        )
    ((own, files),) = found.items()
    return str(own), files


def _neighbours(tree: Tree) -> Tree:
    """A file that labels many images need not have the name of the one that was asked for."""
    return tree if tree.is_whole else Tree(tree.root, depth=0)


def _recognise(path: Path, tree: Tree, options: ReadingOptions) -> str:
    """Tables and layers lie beside many a dataset, so they count only where nothing else does."""
    areas = [file_and_layer(layer)[0].resolve()] if (layer := options.areas_layer) else []

    def holding(names: Sequence[str], tree: Tree) -> list[str]:
        found = {name: files for name in names if (files := _ALL[name].find(tree))}
        if len(found) > 1 and [file.resolve() for file in found.get("layer", ())] == areas:
            found.pop("layer", None)
        if len(found) > 1:
            raise InputError(f"{path} holds {' and '.join(found)} labels; choose with --format")
        return list(found)

    found = holding([*_READERS], tree) or holding(["labelme", *_OF_FILES], tree)
    if not found and path.suffix.lower() in IMAGE_SUFFIXES:
        found = holding([*_OF_FILES], _neighbours(tree))
    if found or yolo.settings_files(tree):  # a data.yaml may name a folder elsewhere
        return found[0] if found else "yolo"
    # A damaged file looks like nothing, and its reader can say what is wrong with it.
    for suffix, name in {".json": "coco", ".xml": "voc", ".yaml": "yolo"}.items():
        if tree.files(suffix):
            return name
    raise InputError(
        f"{path} holds no labels that look like NWPU VHR-10, Pascal VOC, COCO, DOTA, VisDrone, "
        "CVAT, LabelMe, Label Studio, CSV, a GIS layer, or YOLO with a data.yaml or classes.txt; "
        "give the folder above the images and labels, or --labels, or --format"
    )
