"""DOTA: a text file for each image, with four corners, a class and a difficulty in each row."""

import re
from pathlib import Path

from rsdet_reference.data.formats.annotations import Annotation, Entry, Labels
from rsdet_reference.data.formats.file_tree import Folders, Tree
from rsdet_reference.data.formats.sniffing import folders_like
from rsdet_reference.parsing import numbers, read_rows

_HEADERS = ("imagesource", "gsd", "acquisition")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def find(tree: Tree) -> Folders:
    texts = tree.files(".txt")
    rows = folders_like(texts, rb"^[ \t]*(?:-?[\d.]+[ \t]+){8}[^\s\d.-]")
    named = {f: names for f, names in texts.items() if f.name.lower().startswith("labeltxt")}
    return dict(sorted((rows | named).items()))


def read(path: Path, tree: Tree) -> Labels:
    labels = Labels(path)
    for image, file, split in tree.pairs(find(tree) or tree.files(".txt"), labels):
        labels.entries.append(Entry(image, read_rows(file, _annotation), split))
    return labels


def _annotation(line: str) -> Annotation | None:
    if line.lower().lstrip("'\"").startswith(_HEADERS):
        return None
    *words, last = line.split()
    words.append({"false": "0", "true": "1"}.get(last.lower(), last))
    difficulty = words.pop() if len(words) > 9 and _NUMBER.fullmatch(words[-1]) else "0"
    if len(words) < 9 or _NUMBER.fullmatch(words[8]) or not float(difficulty).is_integer():
        raise ValueError("expected x1 y1 x2 y2 x3 y3 x4 y4 class difficult")
    corners, name = numbers(words[:8]), " ".join(words[8:])
    return Annotation.outlined(corners, name).difficult_if(float(difficulty) != 0)
