"""The files under a dataset's folder, and which label file belongs to which image."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from rsdet_reference.data.formats.annotations import Labels
from rsdet_reference.data.sample import Split
from rsdet_reference.data.splits.names import split_named, split_plainly_named
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import IMAGE_SUFFIXES
from rsdet_reference.text import folded

# Pascal VOC's folders with these names hold pictures of masks, under the names of the real images.
_MASKS = re.compile(r"segmentation(class|object).*", re.IGNORECASE)

Folders = dict[Path, list[str]]  # the names of the files in each


class Tree:
    """A listing of a folder and all below it, or of one image and its namesakes."""

    def __init__(self, path: Path, depth: float = math.inf) -> None:
        self.is_whole = path.is_dir()
        self.root = path if self.is_whole else path.parent
        self._by_kind: dict[str, Folders] = defaultdict(lambda: defaultdict(list))
        if self.is_whole:
            listing: Iterable[tuple[Path, list[str]]] = _walk(path, depth)
        else:
            namesakes = [f.name for f in self.root.iterdir() if key(f.name) == key(path.name)]
            listing = [(self.root, namesakes)]
        for folder, names in listing:
            for kind, group in groupby(sorted(names, key=_kind), _kind):
                self._by_kind[kind][folder] = sorted(group)

    def files(self, suffix: str) -> Folders:
        return self._by_kind[suffix]

    def paths(self, *suffixes: str) -> list[Path]:
        folders = (item for suffix in suffixes for item in self.files(suffix).items())
        return [folder / name for folder, names in folders for name in names]

    def split_of(self, folder: Path) -> Split | None:
        """The split that a folder's path names. The root's name must be plainly one."""
        parts = folder.relative_to(self.root).parts
        # A plain name and the outermost first: test/train and test/train_station hold classes.
        # But train/holdout is held out.
        plain = sorted(map(split_plainly_named, parts), key=lambda split: split == "train")
        for split in (*plain, *map(split_named, reversed(parts))):
            if split:
                return split
        name = self.root.absolute().name
        return (split_named if name.lower().startswith("visdrone") else split_plainly_named)(name)

    def pairs(
        self, label_files: Folders, labels: Labels
    ) -> Iterator[tuple[Path, Path, Split | None]]:
        """Each image, the label file of its name that lies nearest, and their split."""
        images = {folder: by_key(names) for folder, names in self.files("image").items()}
        below = defaultdict(list)
        for folder in images:
            for ancestor in upwards(folder):
                below[ancestor].append(folder)

        claims: dict[tuple[Path, str], list[tuple[int, Path, Split | None]]] = defaultdict(list)
        for home, names in label_files.items():
            stems, split = {key(name) for name in names}, self.split_of(home)
            groups = self._by_nearness(home, below)
            nearest = next((g for g in groups if any(stems & images[f].keys() for f in g)), [])
            distance = -len({*upwards(nearest[0])} & {*upwards(home)}) if nearest else 0
            for name in names:
                found = [(f, image) for f in nearest for image in images[f].get(key(name), ())]
                if len(found) > 1:
                    first, second = (folder / image for folder, image in found[:2])
                    raise InputError(
                        f"{home / name} could belong to {first} or to {second}; move one away"
                    )
                if found:
                    claims[found[0]].append((distance, home / name, split))
                else:
                    labels.note_missing("Left out label files without an image", home / name, split)

        for folder, names in self.files("image").items():
            folder_split = self.split_of(folder)
            for name in names:
                if not (own := sorted(claims.get((folder, name), ()), key=itemgetter(0))):
                    labels.note("Left out images without a label file", folder / name)
                    continue
                yield folder / name, own[0][1], own[0][2] or folder_split
                for _, file, _ in own[1:]:
                    what = "Left out label files whose image has a nearer or earlier one"
                    labels.note(what, file)

    def _by_nearness(self, home: Path, below: dict[Path, list[Path]]) -> Iterator[list[Path]]:
        """Image folders by their closest common ancestor, and then by the names that they share."""

        def unlikeness(folder: Path) -> tuple[bool, int, bool]:
            shared = {*map(folded, folder.parts)} & {*map(folded, home.parts)}
            return folder != home, -len(shared), "image" not in folder.name.lower()

        split = self.split_of(home)
        for ancestor in upwards(home):
            allowed = [f for f in below[ancestor] if not split or self.split_of(f) in (None, split)]
            for _, group in groupby(sorted(allowed, key=unlikeness), unlikeness):
                yield list(group)


def key(name: str) -> str:
    """What an image's name and that of its label file have in common."""
    return folded(name.rpartition(".")[0] or name)


def by_key(names: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name in names:
        grouped.setdefault(key(name), []).append(name)
    return grouped


def upwards(folder: Path) -> tuple[Path, ...]:
    return folder, *folder.parents


def _kind(name: str) -> str:
    suffix = name[name.rfind(".") :].lower()
    if name.startswith(".") or name.lower().endswith(".aux.xml"):  # file managers' and GDAL's own
        return "other"
    return "image" if suffix in IMAGE_SUFFIXES else ".yaml" if suffix == ".yml" else suffix


def _walk(root: Path, depth: float) -> Iterator[tuple[Path, list[str]]]:
    """Follows links, as datasets are often put together from them, but not in a circle."""
    above: dict[str, set[str]] = {}  # the real folders on the way to each
    for folder, children, names in os.walk(root, followlinks=True):
        way = above.pop(folder, set())
        if (real := os.path.realpath(folder)) in way:
            children.clear()
            continue
        above |= {os.path.join(folder, child): way | {real} for child in children}  # noqa: PTH118
        children[:] = sorted(
            child
            for child in children
            if len(way) < depth
            and not (child.startswith((".", "__MACOSX")) or _MASKS.fullmatch(child))
        )
        yield Path(folder), names
