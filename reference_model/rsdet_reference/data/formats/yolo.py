"""YOLO: a data.yaml that names the classes and the splits, and a text file for each image."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from rsdet_reference.data.dataset import Split
from rsdet_reference.data.formats.sniffing import starts_like
from rsdet_reference.data.labels import Annotation, Entry, Labels, enclosing
from rsdet_reference.data.parsing import numbers, read_rows, read_yaml
from rsdet_reference.data.tree import Folders, Tree, by_key, key
from rsdet_reference.errors import InputError
from rsdet_reference.text import folded

_KEYS: dict[str, Split] = {"train": "train", "val": "val", "valid": "val", "test": "test"}


def find(tree: Tree) -> list[Path]:
    return [file for file in tree.paths(".yaml") if starts_like(file, rb"^\W?names\W*:")]


def read(path: Path, tree: Tree) -> Labels:
    files = [path] if path.is_file() else find(tree) or tree.paths(".yaml")
    files = [file for file in files if key(file.name) == "data"] or files
    if len(files) != 1:
        raise InputError(f"{path} holds {len(files)} YAML files; give the path of the data.yaml")
    settings = read_yaml(file := files[0])
    labels = Labels(file.parent, _classes(file, settings), in_shares=True)
    finder = _Finder(file, settings.get("path"))
    splits = {
        split: list(finder.images(settings[word], labels))
        for word, split in _KEYS.items()
        if settings.get(word) not in (None, "", "null", "~", "None")
    }
    splits = {split: images for split, images in splits.items() if images}
    # Users who have no split name one folder for them all.
    same = len(splits) > 1 and all(images == splits.get("train") for images in splits.values())
    index = {class_id: label for label, class_id in enumerate(labels.classes)}
    parse = partial(_annotation, index=index, keypoints="kpt_shape" in settings)

    seen = set()
    for split, images in {"train": splits["train"]}.items() if same else splits.items():
        texts = [finder.label_file(image) for image in images]
        labelled = any(texts)
        for image, text in zip(images, texts, strict=True):
            if image in seen:
                labels.note("Kept images that are listed twice in their first split", image)
            elif not labelled:
                labels.note("Left out the images of a split without any label file", image)
            else:
                if not text:
                    labels.note("Took images without a label file as holding no objects", image)
                annotations = read_rows(text, parse) if text else []
                labels.entries.append(Entry(image, annotations, None if same else split))  # type: ignore[arg-type]
            seen.add(image)
    for text in finder.unused_label_files():
        labels.note("Left out label files without a listed image", text)
    return labels


def _classes(file: Path, settings: Any) -> dict[int, str]:
    names = settings.get("names") if isinstance(settings, dict) else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not (names and isinstance(names, dict)) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise InputError(f"{file} needs `names`: a list of the classes, or each after its number")
    return dict(sorted((int(number), name.strip()) for number, name in names.items()))


def _annotation(line: str, index: dict[int, int], keypoints: bool) -> Annotation:
    class_id, *values = numbers(line.split()[: 5 if keypoints else None])
    if len(values) < 4 or len(values) % 2:
        raise ValueError("expected a class, and then x y width height or a polygon's corners")
    if class_id not in index:
        raise ValueError(f"data.yaml names no class {class_id:g}")
    if max(values) > 2:
        raise ValueError("coordinates must be shares of the image, not pixels")
    if len(values) > 4:
        return Annotation(enclosing(values), index[int(class_id)])
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("no size may be negative")
    box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return Annotation(box, index[int(class_id)])


class _Finder:
    """Finds what a data.yaml names, though its paths come from another machine."""

    def __init__(self, file: Path, root: object) -> None:
        self.file = file
        self._children: dict[Path, dict[str, str]] = {}
        self._label_folders: dict[Path, Path] = {}  # by the folder of the images
        self._texts: dict[Path, dict[str, list[str]]] = {}
        self._used: set[tuple[Path, str]] = set()
        self.roots = [file.parent]
        if isinstance(root, str) and (stated := self._locate(root, self.roots)):
            self.roots.insert(0, stated)

    def images(self, sources: object, labels: Labels) -> Iterator[Path]:
        """The images in a split's folders and lists."""
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, str):
                raise InputError(f"{self.file}: a split must be a path or a list of paths")
            if not (found := self._locate(source, self.roots)):
                labels.note("Left out folders and images that were not found", source)
            elif found.is_dir():
                yield from Tree(found).paths("image")
            else:
                for line in read_rows(found, str):
                    if image := self._locate(line, [found.parent, *self.roots]):
                        yield image
                    else:
                        labels.note("Left out folders and images that were not found", line)

    def label_file(self, image: Path) -> Path | None:
        """The image's namesake in the same place under `labels`, or else beside it."""
        if (home := image.parent) not in self._label_folders:
            parts, folder = [folded(part) for part in home.parts], None
            if "images" in parts:
                at = len(parts) - 1 - parts[::-1].index("images")
                folder = self._descend(Path(*home.parts[:at]), ["labels", *home.parts[at + 1 :]])
            self._label_folders[home] = folder = folder or home
            texts = (file.name for file in folder.iterdir() if file.suffix.lower() == ".txt")
            self._texts[folder] = by_key(name for name in texts if not name.startswith("."))
        folder, stem = self._label_folders[home], key(image.name)
        self._used.add((folder, stem))
        names = self._texts[folder].get(stem)
        return folder / names[0] if names else None

    def unused_label_files(self) -> Iterator[Path]:
        texts: Folders = {
            folder: [names[0] for stem, names in files.items() if (folder, stem) not in self._used]
            for folder, files in self._texts.items()
        }
        for folder, names in texts.items():
            yield from (folder / name for name in sorted(names) if key(name) != "classes")

    def _locate(self, stated: str, roots: list[Path]) -> Path | None:
        """The longest ending of a path that exists under a root, or else the path as it stands."""
        whole = PureWindowsPath(stated.strip())  # knows both kinds of slash, and drives
        parts = [part for part in whole.parts if part not in (whole.anchor, "..")]
        exact = [root / whole.as_posix() for root in roots if (root / whole.as_posix()).exists()]
        if exact and ".." not in whole.parts:
            return exact[0]
        # Roboflow writes ../train/images for a folder beside the file.
        near = (self._descend(root, parts) for root in roots if parts)
        endings = (
            self._descend(root, parts[at:]) for at in range(1, len(parts) - 1) for root in roots
        )
        generic = bool(parts) and folded(parts[-1]) == "images"
        last = (
            self._descend(root, parts[-1:])
            for root in roots
            if parts and (whole.anchor or not generic)
        )
        return next((found for way in (near, exact, endings, last) for found in way if found), None)

    def _descend(self, folder: Path, parts: list[str]) -> Path | None:
        for part in parts:
            if folder not in self._children:
                children = sorted(folder.iterdir()) if folder.is_dir() else []
                self._children[folder] = {folded(child.name): child.name for child in children}
            if not (name := self._children[folder].get(folded(part))):
                return None
            folder = folder / name
        return folder
