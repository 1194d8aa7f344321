"""Reading text, JSON, YAML and XML within limits, with errors that name the file and line."""

import json
import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import yaml
from lxml import etree

from rsdet_reference.errors import InputError

MOST_JSON_BYTES = 1024 * 2**20  # COCO's own training labels have 450 MiB
MOST_BYTES = 64 * 2**20  # for one image's labels, or a list of images
MOST_YAML_BYTES = 2**20
MOST_LEVELS = 100  # in JSON and YAML; libxml2 has its own limit of 256

Element: TypeAlias = etree._Element
Row = TypeVar("Row")
_XML = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def read_bytes(path: Path, limit: int = MOST_BYTES) -> bytes:
    with path.open("rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > limit:
            raise InputError(f"{path} is larger than {limit // 2**20} MiB, the limit for its kind")
        return file.read()


def read_text(path: Path, limit: int = MOST_BYTES) -> str:
    return _decoded(path, read_bytes(path, limit))


def read_rows(path: Path, parse: Callable[[str], Row | None]) -> list[Row]:
    """Parse each line that isn't blank. `parse` raises ValueError, or gives None to skip it."""
    rows = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        try:
            if line.strip() and (row := parse(line.strip())) is not None:
                rows.append(row)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}, in {line[:80]!r}") from error
    return rows


def numbers(words: Iterable[str]) -> list[float]:
    values = []
    for word in words:
        try:
            values.append(float(word))
        except (TypeError, ValueError):  # JSON may hold anything
            raise ValueError(f"expected a number, found {str(word)[:40]!r}") from None
    if not all(map(math.isfinite, values)):
        raise ValueError("the numbers must be finite")
    return values


def read_json(path: Path) -> Any:
    content = read_bytes(path, MOST_JSON_BYTES)
    text = _decoded(path, content)
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    depth, quoted = 0, False
    for piece in np.array_split(marks, len(marks) // 2**20 + 1) if len(marks) else ():
        in_text = np.logical_xor.accumulate(piece == ord('"')) ^ quoted
        steps = np.isin(piece, list(b"[{")).astype(int) - np.isin(piece, list(b"]}"))
        depths = depth + np.cumsum(steps * ~in_text)
        _check_depth(path, depths.max())
        depth, quoted = depths[-1], in_text[-1]
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def read_yaml(path: Path) -> Any:
    """Every value stays text, so that a class may be called `no` or `01`."""
    text, depth = read_text(path, MOST_YAML_BYTES), 0
    try:
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            _check_depth(path, depth)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def read_xml(path: Path) -> Element:
    # XML forbids blanks before its declaration. Behind it they keep the lines' numbers.
    content = re.sub(rb"\A(\s+)(<\?xml.*?\?>)", rb"\2\1", read_bytes(path), count=1)
    try:
        root = etree.fromstring(content, _XML)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path} is not valid XML: {error.msg}") from error
    if (types := root.getroottree().docinfo.internalDTD) and types.entities():
        raise InputError(f"{path} declares an XML entity, which no label file needs")
    return root


def _decoded(path: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def _check_depth(path: Path, depth: int) -> None:
    if depth > MOST_LEVELS:
        raise InputError(
            f"{path} is nested more than {MOST_LEVELS} levels deep, which is the limit"
        )
