"""Pascal VOC's XML, a file for each image, which DIOR and RSOD use too."""

from pathlib import Path
from xml.etree.ElementTree import Element

from rsdet_reference.data.dataset import Split
from rsdet_reference.data.formats.sniffing import folders_like
from rsdet_reference.data.labels import Annotation, Entry, Labels, enclosing
from rsdet_reference.data.parsing import numbers, read_rows, read_xml
from rsdet_reference.data.tree import Folders, Tree, key, split_named
from rsdet_reference.errors import InputError
from rsdet_reference.imagery import IMAGE_SUFFIXES
from rsdet_reference.text import folded

# A later list wins, so val.txt takes its images out of trainval.txt.
_LISTS = ("trainval", "train", "val", "valid", "test")
_SHAPES = ("bndbox", "robndbox", "polygon")  # in the order of preference
_LIST_FOLDERS = ("imagesets", "main")


def find(tree: Tree) -> Folders:
    return folders_like(tree.files(".xml"), rb"<annotation[\s>]")


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path)
    lists = _read_lists(tree, labels)
    for image, file, split in tree.pairs(tree.files(".xml"), labels):
        if listed := next((lists[root] for root in lists if root in file.parents), None):
            split = listed.get(key(file.name))
            if not split:
                labels.note("Left out images that no list of a split names", image)
                continue
        document = read_xml(file)
        if document.tag == "annotation":
            annotations = [_annotation(file, element) for element in document.findall("object")]
            labels.entries.append(Entry(image, annotations, split, _stated_shape(document)))
        else:
            labels.note("Left out XML files that hold no <annotation>", file)
    return labels


def _read_lists(tree: Tree, labels: Labels) -> dict[Path, dict[str, Split]]:
    """For each folder with lists of images, the split of every image that is listed."""
    lists: dict[Path, dict[str, Split]] = {}
    for folder, names in tree.files(".txt").items():
        root = folder
        while root != tree.root and root.name.lower() in _LIST_FOLDERS:
            root = root.parent
        if not any(root in home.parents for home in tree.files(".xml")):
            continue  # such as ImageSets/Segmentation
        files = {key(name): folder / name for name in names}
        for word in (word for word in _LISTS if word in files):
            listed, split = lists.setdefault(root, {}), split_named(word) or "train"
            for name in read_rows(files[word], _listed_name):
                if listed.get(name, split) != split and (
                    split == "test" or "trainval" not in files
                ):
                    labels.note("Took the later split for images that two lists name", name)
                listed[name] = split
    return dict(sorted(lists.items(), reverse=True))  # the innermost first


def _listed_name(line: str) -> str:
    """From a bare name, a path, or the paths of an image and its labels."""
    name = line.replace("\\", "/").rpartition("/")[2]
    return key(name) if Path(name).suffix.lower() in {".xml", *IMAGE_SUFFIXES} else folded(name)


def _annotation(file: Path, element: Element) -> Annotation:
    try:
        name = (element.findtext("name") or "").strip()
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "1.0", "true")
        if not name:
            raise ValueError("it has no <name>")
        return Annotation(_box(element), name, difficult)
    except ValueError as error:
        raise InputError(f"{file}, line {element.get('line')}: in this object, {error}") from error


def _box(element: Element) -> tuple[float, ...]:
    for shape in (child for tag in _SHAPES for child in element.findall(tag)):
        xs, ys = ([point for point in shape if point.tag[0] == axis] for axis in "xy")
        if len(xs) == len(ys) > 1:
            corners = [point.text or "" for pair in zip(xs, ys, strict=True) for point in pair]
            return enclosing(numbers(corners))
    raise ValueError("it has no <bndbox> with xmin, ymin, xmax and ymax, and no list of corners")


def _stated_shape(document: Element) -> tuple[float, float] | None:
    if (size := document.find("size")) is None:
        return None
    try:
        return float(size.findtext("height") or ""), float(size.findtext("width") or "")
    except ValueError:
        return None  # the image's own size is what counts
