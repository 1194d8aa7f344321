"""The results of `predict` as they come, so that no interruption loses any."""

import json
from collections import UserDict, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.errors import InputError
from rsdet_reference.files import append, json_pieces, refuse_to_replace, replacing
from rsdet_reference.imagery import Window
from rsdet_reference.inference.outputs import REPORT
from rsdet_reference.inference.records import Record, packed, streamed

FORMAT_VERSION = 1
JOURNAL = "predictions.partial.jsonl"


class Journal:
    """A line of JSON for the run, and one for each image and tile that is done, by its stamp."""

    def __init__(self, path: Path, run: str) -> None:
        self.path, self.run = path, run
        self.images: dict[str, Record] = {}
        self._tiles: dict[str, list[Record]] = defaultdict(list)

    @classmethod
    def read(cls, path: Path) -> "Journal":
        journal = cls(path, "")
        with path.open("rb") as file:
            for text in file:
                with suppress(ValueError):  # the line that was being written
                    journal._take(json.loads(text, object_hook=packed))
        return journal

    def _take(self, line: Record) -> None:
        if "run" in line:
            self.run = line["run"]
        elif "window" in line:
            self._tiles[line["stamp"]].append(line)
        else:
            self.images[line["stamp"]] = line
            self._tiles.pop(line["stamp"], None)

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


def earlier_journal(out: Path, run: str, images: Iterable[Path]) -> Journal | None:
    """What an earlier call has done, whether or not it came to its end."""
    if (out / JOURNAL).exists():
        journal = Journal.read(out / JOURNAL)
    elif (out / REPORT).exists():
        refuse_to_replace([out / REPORT])
        report = json.loads((out / REPORT).read_bytes(), object_hook=packed)
        journal = Journal(out / JOURNAL, report["run"])
        journal.images = {image["stamp"]: image for image in report["images"]}
    else:
        return None
    remedy = "repeat that command with --resume, or choose another --out"
    if journal.run != run:
        raise InputError(f"{out} holds predictions by other weights or options; {remedy}")
    if others := {done["image"] for done in journal.images.values()} - set(map(str, images)):
        other = min(others)
        raise InputError(f"{out} holds predictions for other images, such as {other}; {remedy}")
    return journal


def _pieces(line: Record) -> Iterator[bytes]:
    yield from map(str.encode, json_pieces(streamed(line) if "detections" in line else line, ""))
    yield b"\n"
