"""VisDrone's detection task: a text file for each image, with eight numbers in each row."""

from pathlib import Path

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.file_tree import Folders, Tree
from rsdet_reference.data.formats.sniffing import folders_like
from rsdet_reference.parsing import numbers, read_rows

_CLASSES = "pedestrian people bicycle car van truck tricycle awning-tricycle bus motor"
_IGNORED_REGION, _OTHERS = 0, 11


def find(tree: Tree) -> Folders:
    return folders_like(tree.files(".txt"), rb"^[ \t]*(?:-?[\d.]+[ \t]*,[ \t]*){7}-?\d")


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path, dict(enumerate(_CLASSES.split(), start=1)))
    for image, file, split in tree.pairs(find(tree) or tree.files(".txt"), labels):
        labels.entries.append(Entry(image, read_rows(file, _annotation), split))
    return labels


def _annotation(line: str) -> Annotation:
    words = line.removesuffix(",").split(",")
    if len(words) != 8:
        raise ValueError("expected left,top,width,height,score,category,truncation,occlusion")
    left, top, width, height, score, category, _, _ = numbers(words)
    if category not in range(_OTHERS + 1) or min(width, height) < 0:
        raise ValueError("the category must be from 0 to 11, and no size negative")
    box = left, top, left + width, top + height
    if category in (_IGNORED_REGION, _OTHERS):
        return Annotation(box, None, "crowd")
    return Annotation(box, int(category) - 1, None if score else "crowd")
