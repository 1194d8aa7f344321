"""The results of `predict` as they come, so that no interruption loses any."""

import json
from collections import UserDict, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.files import append, json_pieces, replacing
from rsdet_reference.imagery import Window
from rsdet_reference.inference.records import Record, packed, streamed

FORMAT_VERSION = 1


class Journal:
    """A line of JSON for the run, and one for each image and tile that is done.

    Images go by their stamp, which changes with the file.
    """

    def __init__(self, path: Path, run: str) -> None:
        self.path, self.run = path, run
        self.images: dict[str, Record] = {}
        self._tiles: dict[str, list[Record]] = defaultdict(list)

    @classmethod
    def read(cls, path: Path) -> "Journal":
        journal = cls(path, "")
        for line in _lines(path):
            if "run" in line:
                journal.run = line["run"]
            elif "window" in line:
                journal._tiles[line["stamp"]].append(line)
            else:
                journal.images[line["stamp"]] = line
                journal._tiles.pop(line["stamp"], None)
        return journal

    def start(self) -> None:
        """Write it anew, without any line that was cut short."""
        tiles = (line for lines in self._tiles.values() for line in lines)
        lines = [{"format_version": FORMAT_VERSION, "run": self.run}, *self.images.values(), *tiles]
        with replacing(self.path) as partial, partial.open("wb") as file:
            file.writelines(piece for line in lines for piece in _pieces(line))

    def add(self, line: Record) -> None:
        append(self.path, _pieces(line))

    def tiles_of(self, stamp: str) -> "_Tiles":
        return _Tiles(self, stamp, self._tiles.pop(stamp, []))


class _Tiles(UserDict[Window, Detections]):
    def __init__(self, journal: Journal, stamp: str, lines: list[Record]) -> None:
        super().__init__()
        self._journal, self._stamp = journal, stamp
        for line in lines:
            shapes = torch.tensor(line["boxes"]).view(-1, 4)
            if "corners" in line:
                shapes = torch.tensor(line["corners"]).view(-1, 4, 2)
            scores, labels = torch.tensor(line["scores"]), torch.tensor(line["labels"]).long()
            self.data[Window(*line["window"])] = Detections.of(shapes, scores, labels)

    def __setitem__(self, window: Window, found: Detections) -> None:
        self.data[window] = found
        parts = {name: part.tolist() for name, part in vars(found).items() if part is not None}
        self._journal.add({"stamp": self._stamp, "window": window, **parts})


def _pieces(line: Record) -> Iterator[bytes]:
    yield from map(str.encode, json_pieces(streamed(line) if "detections" in line else line, ""))
    yield b"\n"


def _lines(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        for line in file:
            with suppress(ValueError):  # the line that was being written
                yield json.loads(line, object_hook=packed)
