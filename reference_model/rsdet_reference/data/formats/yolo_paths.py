"""Finding the images and label files that a data.yaml names."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from rsdet_reference.data.formats.annotations import Labels
from rsdet_reference.data.formats.file_tree import Tree, by_key, key
from rsdet_reference.data.sample import Split
from rsdet_reference.parsing import read_rows
from rsdet_reference.text import folded

_NOT_FOUND = "Left out folders and images that were not found"


class Finder:
    """Paths may come from another machine, or from where the dataset was copied from.

    So what lies beside the file comes before what an absolute path names.
    """

    def __init__(self, file: Path, root: object, sources: Sequence[str], labels: Labels) -> None:
        self._labels = labels
        self._children: dict[Path, dict[str, str]] = {}
        self._label_folders: dict[Path, Path] = {}  # by the folder of the images
        self._texts: dict[Path, dict[str, list[str]]] = {}
        self._used: set[tuple[Path, str]] = set()
        root = root.strip() if isinstance(root, str) else ""
        # A file that names its own folder is no copy, and means what it says.
        absolute = [Path(path) for path in (root, *sources) if Path(path).is_absolute()]
        self._in_place = any(p.resolve().is_relative_to(file.parent.resolve()) for p in absolute)
        self.roots = [file.parent]
        if not (root and (stated := self._locate(root, self.roots))):
            return
        if self._in_place or not Path(root).is_absolute() or stated != Path(root):
            self.roots.insert(0, stated)
            return
        # A copy has the images beside the file, or the original's folders one level up.
        names = [child.name for child in stated.glob("*") if child.is_dir()]
        above = file.absolute().parents[1:2]
        twins = (top for top in above if all((top / name).exists() for name in names))
        copy = next((top for top in (file.parent, *twins) if self._has_any(sources, top)), None)
        self.roots = [copy] if copy else [stated, file.parent]

    def _has_any(self, sources: Sequence[str], root: Path) -> bool:
        found = (self._locate(source, [root]) for source in sources)
        return any(path and path.absolute().is_relative_to(root.absolute()) for path in found)

    def images(self, source: str, split: Split) -> Iterator[Path]:
        """The images in a folder or a list."""
        if not (found := self._locate(source, self.roots)):
            self._labels.note(_NOT_FOUND, source)
        elif found.is_dir():
            yield from Tree(found).paths("image")
        else:
            for line in read_rows(found, str):
                if image := self._locate(line, [found.parent, *self.roots]):
                    yield image
                else:
                    self._labels.note_missing(_NOT_FOUND, line, split)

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
        for folder, files in self._texts.items():
            unused = (names[0] for stem, names in files.items() if (folder, stem) not in self._used)
            yield from (folder / name for name in sorted(unused))

    def _locate(self, stated: str, roots: list[Path]) -> Path | None:
        """The longest ending of a path that exists under a root, or else the path as it stands."""
        whole = PureWindowsPath(stated.strip())  # knows both kinds of slash, and drives
        parts = [part for part in whole.parts if part not in (whole.anchor, "..")]
        exact = [root / whole.as_posix() for root in roots if (root / whole.as_posix()).exists()]
        if exact and ".." not in whole.parts and (self._in_place or not whole.anchor):
            return exact[0]
        # Roboflow writes ../train/images for a folder beside the file.
        near = (self._descend(root, parts) for root in roots if parts)
        starts = range(1, len(parts) - 1)
        endings = (self._descend(root, parts[at:]) for at in starts for root in roots)
        name_will_do = parts and (whole.anchor or folded(parts[-1]) != "images")
        last = (self._descend(root, parts[-1:]) for root in roots if name_will_do)
        ways = (near, endings, last, exact) if whole.anchor else (near, exact, endings, last)
        return next((found for way in ways for found in way if found), None)

    def _descend(self, folder: Path, parts: list[str]) -> Path | None:
        for part in parts:
            if folder not in self._children:
                children = sorted(folder.iterdir()) if folder.is_dir() else []
                self._children[folder] = {folded(child.name): child.name for child in children}
            if not (name := self._children[folder].get(folded(part))):
                return None
            folder = folder / name
        return folder
