"""For the formats in which one file labels many images, and names each."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PureWindowsPath

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.file_tree import Tree, by_key, key
from rsdet_reference.data.sample import Split
from rsdet_reference.data.splits.names import split_named
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import list_images
from rsdet_reference.text import folded

Names = tuple[str, ...]  # of one image, the likeliest first

NOT_FOUND = "Left out images that were not found"
_RESULT = re.compile(r"(predictions|counts|.*_boxes\d*)(\.(kept|saved)\d*)?\.(gpkg|csv|geojson)")


@dataclass
class Listed:
    """What one file says of each image."""

    annotations: dict[Names, list[Annotation]] = field(default_factory=dict)
    shapes: dict[Names, tuple[float, float]] = field(default_factory=dict)  # where it states them


def users_files(files: Iterable[Path]) -> list[Path]:
    """Without our own results, which are labels only once they are named or moved."""

    def is_ours(file: Path) -> bool:
        if _RESULT.fullmatch(file.name):  # whose folders mirror those of the scenes
            return any((above / "predictions.json").exists() for above in file.parents)
        return file.name == "hits_and_errors.gpkg"

    return [file for file in files if not is_ours(file)]


def with_listed_images(labels: Labels, tree: Tree, files: Iterable[tuple[Path, Listed]]) -> Labels:
    """For label files that may lie anywhere, so that their images are sought in the whole tree."""
    images, namesakes = tree.paths("image"), defaultdict(list)
    for image in images:
        namesakes[key(image.name)].append(image)
    inside = set(images)
    for file, listed in files:
        split = split_named(file.stem)
        for names, annotations in listed.annotations.items():
            labels.split_is_stated |= bool(split)
            found = (_likeliest(file, name, namesakes, tree.is_whole) for name in names)
            if best := next(filter(None, found), None):
                own = split or (tree.split_of(best.parent) if best in inside else None)
                labels.add_listed(file, Entry(best, annotations, own, listed.shapes.get(names)))
            elif tree.is_whole:  # otherwise one image was asked for
                labels.note_missing(NOT_FOUND, names[0], split)
    for image in sorted(inside - labels.listed_in.keys()):
        labels.note("Left out images that no label file lists", image)
    return labels


def _likeliest(file: Path, name: str, images: Mapping[str, list[Path]], whole: bool) -> Path | None:
    """The name may be stale: a path on another machine, or another case or file type."""
    stated = PureWindowsPath(name.strip())
    exact, namesakes = file.parent / stated.as_posix(), images.get(key(stated.name), [])
    if exact in namesakes:
        return exact
    if not namesakes:
        return exact if whole and exact.is_file() else None

    def likeness(image: Path) -> list[int]:
        parts, hints = {*map(folded, image.parts)}, (stated.parts, (*file.parent.parts, file.stem))
        return [len(parts & {*map(folded, own)}) for own in hints]

    *others, best = sorted(namesakes, key=likeness)
    if others and likeness(others[-1]) == likeness(best):
        raise InputError(f"{name} in {file} could be {others[-1]} or {best}; move one away")
    return best


class ImageFinder:
    """Finds the images near a file, in its split's own folders first: splits often reuse names."""

    def __init__(self, file: Path, split: Split | None) -> None:
        self._children = cache(_subfolders)
        self._images = cache(lambda folder: by_key(image.name for image in list_images(folder)))
        roots = [file.parent]
        if file.absolute().parent.name.lower().startswith(("annotation", "label")):
            roots.append(file.parent.parent if file.parent.name else Path(".."))
        shared = [folder for root in roots for folder in self._with_images(root)]
        own = [
            child
            for folder in shared
            for child in self._children(folder)
            if split_named(child.name) == (split or "train") or file.stem.endswith(child.name)
        ]
        own.sort(key=lambda folder: not file.stem.endswith(folder.name))  # train2017, not train2014
        self.folders = [*(inner for folder in own for inner in self._with_images(folder)), *shared]

    def find(self, name: str) -> Path | None:
        name = name.replace("\\", "/")
        for folder in self.folders:
            if (image := folder / name).is_file():
                return image
        # The name may be stale: a path on another machine, or another case or file type.
        stem = key(PureWindowsPath(name).name)
        for folder in self.folders:
            if len(found := self._images(folder).get(stem, [])) == 1:
                return folder / found[0]
        return None

    def _with_images(self, folder: Path) -> list[Path]:
        names = ("images", "jpegimages", "data", "positive image set")  # the last is NWPU's
        return [folder, *(c for c in self._children(folder) if c.name.lower() in names)]


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:  # which knows a folder without a system call for each image
        return sorted(folder / entry.name for entry in entries if entry.is_dir())
