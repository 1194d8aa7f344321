"""Finding the images that one label file lists by name."""

import os
from functools import cache
from pathlib import Path, PureWindowsPath

from rsdet_reference.data.dataset import Split
from rsdet_reference.data.formats.file_tree import by_key, key
from rsdet_reference.data.splits.names import split_named
from rsdet_reference.imagery import list_images


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:  # which knows a folder without a system call for each image
        return sorted(folder / entry.name for entry in entries if entry.is_dir())


class ImageFinder:
    """Finds a file's images, in its split's own folders first: splits often reuse names."""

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
