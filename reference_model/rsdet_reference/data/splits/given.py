"""Following the split that a dataset's lists and folders give, or that the user names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from rsdet_reference.data.dataset import name_within
from rsdet_reference.data.formats.annotations import Entry, Labels
from rsdet_reference.data.formats.file_tree import Tree, key, upwards
from rsdet_reference.data.sample import SPLITS, Split
from rsdet_reference.data.splits.names import split_named, split_plainly_named
from rsdet_reference.errors import InputError, UnknownPartError
from rsdet_reference.imagery import IMAGE_SUFFIXES
from rsdet_reference.parsing import MOST_BYTES, read_rows
from rsdet_reference.text import folded

_LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", ".tsv")
_OTHER_TASKS = ("segmentation", "layout", "action")  # beside Pascal VOC's ImageSets/Main
_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
_FILE_NAME = re.compile(rf'[^,;\t"]*?(?:\.xml|{_SUFFIXES})(?!\w|\.)', re.I)
_REMEDY = "name the lists or folders with --splits train=NAME test=NAME, or pass --splits none"


def follow_given_split(labels: Labels, tree: Tree, named: Sequence[str] | None) -> None:
    """Set each entry's split, or leave them all without one if the dataset has none."""
    if named:
        _follow_named(labels, tree, named)
    elif not labels.split_is_stated:
        _follow_folders(labels, tree)
        _follow_lists(labels, tree)
        if not any(entry.split for entry in labels.entries):
            _refuse_unread_split(labels, tree)
    splits = {entry.split for entry in labels.entries}
    if {"train", None} <= splits:
        stray = next(entry.image for entry in labels.entries if not entry.split)
        raise InputError(
            f"{labels.path} has a training split, and images that lie in no split, such as "
            f"{name_within(labels.path, stray)}; {_REMEDY}"
        )


def _refuse_unread_split(labels: Labels, tree: Tree) -> None:
    """A split in another form, such as splits.json, must not be reshuffled in silence."""
    stems = {key(entry.image.name) for entry in labels.entries}
    for file in tree.paths(*_LIST_SUFFIXES, ".json"):
        if key(file.name) in stems:
            continue
        named = split_named(file.stem) or re.search("split|fold", file.stem, re.IGNORECASE)
        if not named or file.stat().st_size > MOST_BYTES:
            continue
        text = file.read_bytes().decode(errors="replace")
        if '"format_version"' in text[:50] or '"annotations"' in text:  # a run's, or labels
            continue
        words = {folded(word) for word in re.findall(r'[^\s,;"/\\]+', text)}
        names = {key(word) for word in words if _FILE_NAME.match(word)}
        quoted = {folded(word) for word in re.findall(r'"([^"]+)"', text)}
        quoted |= {folded(row.partition(",")[0]) for row in text.splitlines()}
        if 2 * len(stems & (names | quoted)) > min(len(stems), 10):
            raise InputError(
                f"{file} seems to hold a split, in a form that we don't read. "
                f"Write one name a line into train.txt and test.txt, or pass --splits none"
            )


def _follow_named(labels: Labels, tree: Tree, named: Sequence[str]) -> None:
    labels.entries = [entry._replace(split=None) for entry in labels.entries]
    if list(named) == ["none"]:
        return
    chosen: dict[Split, list[Path]] = defaultdict(list)
    for text in named:
        word, _, name = text.partition("=")
        if not (name and (split := split_plainly_named(word))):
            raise InputError(f"--splits takes train=NAME, val=NAME and test=NAME, got {text!r}")
        if not (parts := _find_part(tree, name)):
            raise UnknownPartError(f"{tree.root} has no list of images or folder called {name!r}")
        chosen[split] += parts
    labels.missing.clear()
    labels.entries = _assigned(labels, labels.entries, chosen)


def _find_part(tree: Tree, name: str) -> list[Path]:
    """A list or folder by its path from the dataset's folder, or else all those of that name."""
    for path in (tree.root / name, Path(name)):
        if path.is_file() or (path.is_dir() and tree.root.absolute() in upwards(path.absolute())):
            return [path]
    lists = [file for file in _lists(tree) if folded(name) in (key(file.name), folded(file.name))]
    folders = {above for folder in tree.files("image") for above in upwards(folder)}
    inside = (folder for folder in folders if tree.root in folder.parents)
    return lists or sorted(folder for folder in inside if folded(folder.name) == folded(name))


def _follow_folders(labels: Labels, tree: Tree) -> None:
    """For the formats that list their images, where the label file names no split."""
    if any(entry.split for entry in labels.entries):
        return
    folders = {entry.image.parent for entry in labels.entries}
    splits = {f: tree.split_of(f) if tree.root in f.parents else None for f in folders}
    if len(set(splits.values())) > 1:
        labels.entries = [e._replace(split=splits[e.image.parent]) for e in labels.entries]


def _follow_lists(labels: Labels, tree: Tree) -> None:
    """Lists govern the nearest folder that has images, as VOC2007's do beside VOC2012's."""
    stems = {key(entry.image.name) for entry in labels.entries}
    homes = {above for own in {e.image.parent for e in labels.entries} for above in upwards(own)}
    by_home: dict[Path | None, list[Path]] = defaultdict(list)
    for file in _lists(tree):
        if key(file.name) not in stems and split_named(file.stem):
            by_home[next((up for up in file.parents if up in homes), tree.root)].append(file)
    if not by_home:
        return
    governed = defaultdict(list)
    for entry in labels.entries:
        governed[next((up for up in entry.image.parents if up in by_home), None)].append(entry)
    labels.entries = []
    for home, entries in governed.items():
        chosen = _split_lists(by_home.get(home, []), entries)
        labels.entries += _assigned(labels, entries, chosen) if chosen else entries


def _split_lists(files: list[Path], entries: list[Entry]) -> dict[Split, list[Path]]:
    """A list like test_inshore.txt is a subset, unless nothing else gives that split."""
    chosen, in_folders = {}, {entry.split for entry in entries}
    for split in SPLITS:
        own = [file for file in files if split_plainly_named(file.stem) == split]
        own = [file for file in own if _is_a_list(file, entries)]
        if not own and split not in in_folders:
            named = (file for file in files if split_named(file.stem) == split)
            own = [file for file in named if _names_images(file, entries)]
            if len(own) > 1:
                raise InputError(f"{own[0]} and {own[1].name} both list {split} images; {_REMEDY}")
        if own:
            chosen[split] = own
    return chosen


def _assigned(labels: Labels, entries: list[Entry], chosen: dict[Split, list[Path]]) -> list[Entry]:
    """Where two lists name an image the later split gets it, so val.txt takes from trainval.txt."""
    listed: dict[Path, Split] = {}
    for split, part in [(own, part) for own in SPLITS for part in chosen.get(own, ())]:
        images, unknown = _images_in(part, entries)
        if not images and (unknown or part.is_dir()):
            raise InputError(f"{part} names none of the dataset's labelled images; {_REMEDY}")
        for name in unknown:
            labels.note_missing("Left out listed images that were not found", name, split)
        expected = split == "val" and any("val" in key(f.name) for f in chosen.get("train", ()))
        for image in images:
            if listed.get(image, split) != split and not expected:
                labels.note("Took the later split for images that two lists name", image)
            listed[image] = split
    kept = []
    for entry in entries:
        unlisted = entry.split or "train"
        if entry.image in listed or unlisted not in chosen:
            kept.append(entry._replace(split=listed.get(entry.image, unlisted)))
        else:
            labels.note("Left out images that no list of a split names", entry.image)
    return kept


def _images_in(part: Path, entries: list[Entry]) -> tuple[list[Path], list[str]]:
    """The images that a folder holds or a list names, and the list's other rows."""
    if part.is_dir():
        return [e.image for e in entries if part.absolute() in e.image.absolute().parents], []
    by_stem, splits = defaultdict(list), {entry.image: entry.split for entry in entries}
    for entry in entries:
        by_stem[key(entry.image.name)].append(entry.image)
    images, unknown = [], []
    for number, row in enumerate(read_rows(part, str)):
        if marked := re.fullmatch(r"(\S+)\s+(-?[01])", row):  # VOC's lists by class
            if marked[2] == "-1":
                continue
            row = marked[1]
        # A row may go on with the label file, or with other columns.
        with_suffix = _FILE_NAME.search(row)
        path = PureWindowsPath((with_suffix[0] if with_suffix else row.split(",")[0]).strip('" '))
        namesakes = by_stem.get(key(path.name) if with_suffix else folded(path.name), [])
        if len(namesakes) > 1:
            folders = {*map(folded, path.parent.parts)}
            shared = [len(folders & {*map(folded, image.parent.parts)}) for image in namesakes]
            namesakes = [i for i, n in zip(namesakes, shared, strict=True) if n == max(shared)]
        if len(namesakes) > 1:  # as when each split's folder numbers its images from 1
            own = split_named(part.stem)
            namesakes = [image for image in namesakes if splits[image] == own] or namesakes
        images += namesakes
        if not namesakes and (number or part.suffix.lower() not in (".csv", ".tsv")):  # a header
            unknown.append(path.name)
    return images, list(dict.fromkeys(unknown))


def _is_a_list(file: Path, entries: list[Entry]) -> bool:
    """An empty file is none, and nor is a training.txt of prose."""
    images, unknown = _images_in(file, entries)
    return bool(images) or any(" " not in row or _FILE_NAME.match(row) for row in unknown)


def _names_images(file: Path, entries: list[Entry]) -> bool:
    try:
        images, unknown = _images_in(file, entries)
    except InputError:  # such as a huge training_log.txt
        return False
    return len(images) > len(unknown)


def _lists(tree: Tree) -> Iterator[Path]:
    for suffix in _LIST_SUFFIXES:
        for folder, names in tree.files(suffix).items():
            if folder.name.lower() not in _OTHER_TASKS:
                yield from (folder / name for name in names)
