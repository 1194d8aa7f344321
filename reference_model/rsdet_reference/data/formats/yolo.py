"""YOLO: a text file for each image, with a data.yaml or labelImg's classes.txt."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rsdet_reference.data.formats.annotations import Entry, Labels
from rsdet_reference.data.formats.file_tree import Folders, Tree, key
from rsdet_reference.data.formats.sniffing import folders_like, starts_like
from rsdet_reference.data.formats.yolo_paths import Finder
from rsdet_reference.data.formats.yolo_rows import Rows
from rsdet_reference.data.sample import SPLITS, Split
from rsdet_reference.data.splits.names import split_plainly_named
from rsdet_reference.errors import InputError
from rsdet_reference.parsing import read_rows, read_yaml

_CLASS_LISTS = ("classes.txt", "classes.names", "obj.names")
_MOST_CLASSES = 100_000


def find(tree: Tree) -> Folders:
    """Other formats' exports may bring a data.yaml too, so the rows decide."""
    texts = {
        f: [n for n in names if not _is_class_list(n)] for f, names in tree.files(".txt").items()
    }
    rows = folders_like(texts, rb"\A\s*[\d.]+(?:[ \t]+-?[\d.][\d.e+-]*){4,}[ \t]*$")
    return rows if settings_files(tree) or _class_lists(tree) else {}


def read(path: Path, tree: Tree) -> Labels:
    files = [path] if path.suffix.lower() in (".yaml", ".yml") else settings_files(tree)
    if not files and (lists := _class_lists(tree)):
        return _read_without_settings(path, tree, lists)
    files = files or tree.paths(".yaml")
    files = [file for file in files if key(file.name) == "data"] or files
    if len(files) != 1:
        raise InputError(f"{path} holds {len(files)} YAML files; give the path of the data.yaml")
    settings = read_yaml(file := files[0])
    labels = Labels(file.parent, _classes(file, settings, tree), in_shares=True)
    sources = list(_sources(file, settings))
    finder = Finder(file, settings.get("path"), [source for _, source in sources], labels)
    splits: dict[Split | None, list[Path]] = {}
    for split, source in sources:
        if images := list(finder.images(source, split)):
            splits.setdefault(split, []).extend(images)
    # Ultralytics wants a val split, so users who have none name the training images again.
    trained = splits.get("train")
    splits = {split: own for split, own in splits.items() if split == "train" or own != trained}
    if list(splits) == ["train"]:
        splits = {None: splits["train"]}
    labels.split_is_stated = None not in splits

    rows, seen = Rows(labels.classes, keypoints="kpt_shape" in settings), set()
    for side, images in reversed(splits.items()):  # an image that is listed twice is not trained on
        texts, entries = [finder.label_file(image) for image in images], []
        labelled = any(texts)
        for image, text in zip(images, texts, strict=True):
            if image in seen:
                labels.note("Took the later split for images that are listed twice", image)
            elif not labelled:
                labels.note("Left out the images of a split without any label file", image)
            else:
                if not text:
                    labels.note("Took images without a label file as holding no objects", image)
                entries.append(Entry(image, rows.read(text) if text else [], side))
            seen.add(image)
        labels.entries[:0] = entries
    rows.refuse_extra_columns()
    for text in finder.unused_label_files():
        if not _is_class_list(text.name):
            split_of = tree.split_of(text.parent) if tree.root in text.parents else None
            labels.note_missing("Left out label files without a listed image", text, split_of)
    return labels


def _read_without_settings(path: Path, tree: Tree, lists: list[Path]) -> Labels:
    """labelImg writes no file for an image that was skipped, so such an image is left out."""
    labels = Labels(path, dict(enumerate(_listed_classes(lists))), in_shares=True)
    rows = Rows(labels.classes, keypoints=False)
    for image, file, split in tree.pairs(find(tree), labels):
        labels.entries.append(Entry(image, rows.read(file), split))
    rows.refuse_extra_columns()
    return labels


def settings_files(tree: Tree) -> list[Path]:
    return [file for file in tree.paths(".yaml") if starts_like(file, rb"^\W?(names|nc)\W*:")]


def _is_class_list(name: str) -> bool:
    return name.lower() in _CLASS_LISTS


def _class_lists(tree: Tree) -> list[Path]:
    folders = [*tree.files(".txt").items(), *tree.files(".names").items()]
    return [folder / name for folder, names in folders for name in names if _is_class_list(name)]


def _listed_classes(files: list[Path]) -> list[str]:
    lists = {file: read_rows(file, str) for file in files}
    longest = max(files, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise InputError(
                f"{file} and {longest} number the classes differently; make them agree"
            )
    return lists[longest]


def _sources(file: Path, settings: dict[str, Any]) -> Iterator[tuple[Split, str]]:
    for split in SPLITS:
        for word in (word for word in settings if split_plainly_named(word) == split):
            for source in own if isinstance(own := settings[word], list) else [own]:
                if not isinstance(source, str):
                    raise InputError(f"{file}: a split must be a path or a list of paths")
                if source not in ("", "null", "~", "None"):
                    yield split, source


def _classes(file: Path, settings: Any, tree: Tree) -> dict[int, str]:
    settings = settings if isinstance(settings, dict) else {}
    names, count = settings.get("names"), settings.get("nc")
    if not names and isinstance(count, str) and count.isdecimal() and int(count) <= _MOST_CLASSES:
        lists = _class_lists(tree if tree.is_whole else Tree(file.parent))
        names = _listed_classes(lists) if lists else [str(number) for number in range(int(count))]
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not (names and isinstance(names, dict)) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise InputError(f"{file} needs `names`: a list of the classes, or each after its number")
    return dict(sorted((int(number), name.strip()) for number, name in names.items()))
