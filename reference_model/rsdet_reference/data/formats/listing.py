"""For the formats in which one file labels many images, and names each."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path, PureWindowsPath

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.file_tree import Tree, key
from rsdet_reference.data.splits.names import split_named
from rsdet_reference.errors import InputError
from rsdet_reference.text import folded

_RESULT = re.compile(r"(predictions|counts|.*_boxes\d*)(\.(kept|saved)\d*)?\.(gpkg|csv|geojson)")


def users_files(files: Iterable[Path]) -> list[Path]:
    """Without our own results, which are labels only once they are named or moved."""

    def is_ours(file: Path) -> bool:
        if _RESULT.fullmatch(file.name):  # whose folders mirror those of the scenes
            return any((above / "predictions.json").exists() for above in file.parents)
        return file.name == "hits_and_errors.gpkg"

    return [file for file in files if not is_ours(file)]


class Listing:
    """Gathers the entries of such files."""

    def __init__(self, path: Path, tree: Tree) -> None:
        self.labels, self._tree = Labels(path), tree
        self._listed_in: dict[Path, Path] = {}

    def add(self, file: Path, names: Sequence[str], annotations: Sequence[Annotation]) -> None:
        """`names` are what the image may be called, the likeliest first."""
        image = next(filter(None, (self._find(file, name) for name in names)), None)
        split = split_named(file.stem)
        self.labels.split_is_stated |= bool(split)
        if not image:
            if self._tree.is_whole:  # otherwise one image was asked for
                self.labels.note_missing("Left out images that were not found", names[0], split)
        elif image in self._listed_in:
            raise InputError(
                f"{image} is listed in {self._listed_in[image]} and again in {file}; "
                "list each image once, or choose the files with --labels"
            )
        else:
            self._listed_in[image] = file
            own = split or (self._tree.split_of(image.parent) if image in self._inside else None)
            self.labels.entries.append(Entry(image, annotations, own))

    def finished(self) -> Labels:
        for image in sorted(self._inside - self._listed_in.keys()):
            self.labels.note("Left out images that no label file lists", image)
        return self.labels

    @cached_property
    def _inside(self) -> set[Path]:
        return set(self._tree.paths("image"))

    @cached_property
    def _by_key(self) -> dict[str, list[Path]]:
        images: dict[str, list[Path]] = {}
        for image in self._tree.paths("image"):
            images.setdefault(key(image.name), []).append(image)
        return images

    def _find(self, file: Path, name: str) -> Path | None:
        """The name may be stale: a path on another machine, or another case or file type."""
        stated = PureWindowsPath(name.strip())
        exact = file.parent / stated.as_posix()
        namesakes = self._by_key.get(key(stated.name), [])
        if exact in namesakes:
            return exact
        if not namesakes:
            return exact if self._tree.is_whole and exact.is_file() else None

        def likeness(image: Path) -> tuple[int, int]:
            parts = {*map(folded, image.parts)}
            hints = stated.parts, (*file.parent.parts, file.stem)
            by_name, by_place = (len(parts & {*map(folded, own)}) for own in hints)
            return by_name, by_place

        *others, best = sorted(namesakes, key=likeness)
        if others and likeness(others[-1]) == likeness(best):
            raise InputError(f"{name} in {file} could be {others[-1]} or {best}; move one away")
        return best
