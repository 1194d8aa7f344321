"""A labelled dataset, whatever format it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.errors import InputError

Split = Literal["train", "val", "test"]


class Annotation(NamedTuple):
    box: Sequence[float]
    label: int
    ignore: bool = False


@dataclass(frozen=True, eq=False)
class Sample:
    """One image. `boxes` are (N, 4), xyxy, in pixels; `ignore` marks the crowd regions."""

    path: Path
    boxes: Tensor
    labels: Tensor
    ignore: Tensor
    split: Split

    @classmethod
    def of(cls, path: Path, annotations: Sequence[Annotation], split: Split) -> "Sample":
        return cls(
            path,
            torch.tensor([a.box for a in annotations], dtype=torch.float32).reshape(-1, 4),
            torch.tensor([a.label for a in annotations], dtype=torch.int64),
            torch.tensor([a.ignore for a in annotations], dtype=torch.bool),
            split,
        )

    @property
    def objects(self) -> Objects:
        """The objects that a detector has to find."""
        return Objects(self.boxes[~self.ignore], self.labels[~self.ignore])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labels index `class_names` and `class_ids`. `notes` say what the reader left out."""

    path: Path
    class_names: list[str]
    class_ids: list[int]
    samples: list[Sample] = field(repr=False)
    notes: list[str] = field(default_factory=list)

    def split(self, name: Split) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]

    def require_split(self, name: Split) -> list[Sample]:
        if samples := self.split(name):
            return samples
        present = ", ".join(dict.fromkeys(sample.split for sample in self.samples))
        raise InputError(f"{self.path} has no {name} images; its splits are: {present}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def left_out(what: str, names: Sequence[str]) -> list[str]:
    """A note for `Dataset.notes`, if there is anything to note."""
    shown = ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
    return [f"Left out {what} ({len(names)}): {shown}"] if names else []
