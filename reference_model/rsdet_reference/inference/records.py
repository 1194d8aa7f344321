"""The detections of predictions.json in columns, since a million dicts would take gigabytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rsdet_reference.boxes import Detections
from rsdet_reference.models.weights import ModelCard

Record = dict[str, Any]  # an image, whose "detections" are `Records`, or one detection

_AT_ONCE = 10_000


@dataclass(frozen=True, eq=False)
class Records:
    columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, found: Detections, card: ModelCard) -> "Records":
        found, labels = found.double(), found.labels.numpy()
        columns = {
            "box": found.boxes.numpy().round(2),
            "score": found.scores.double().numpy().round(4),
            "class": np.array(card.class_names, object)[labels],
            "category_id": np.array(card.class_ids, object)[labels],
        }
        if found.corners is not None:
            columns["corners"] = found.corners.numpy().round(2)
        return cls(columns)

    def __len__(self) -> int:
        return len(self.columns["score"])

    def __iter__(self) -> Iterator[Record]:
        for start in range(0, len(self), _AT_ONCE):
            lists = (column[start : start + _AT_ONCE].tolist() for column in self.columns.values())
            for values in zip(*lists, strict=True):
                yield dict(zip(self.columns, values, strict=True))

    def outlines(self) -> np.ndarray:
        """The (N, 4, 2) corners, also of upright boxes."""
        if "corners" in self.columns:
            return self.columns["corners"]
        return self.columns["box"].reshape(-1, 4)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def packed(record: Record) -> Record:
    """An `object_hook` for JSON, which puts each image's detections into columns."""
    if isinstance(found := record.get("detections"), list):
        names = found[0] if found else ("box", "score", "class")
        kinds = {name: object if name in ("class", "category_id") else float for name in names}
        columns = {name: np.array([own[name] for own in found], kinds[name]) for name in names}
        record["detections"] = Records(columns)
    return record


def streamed(image: Record) -> Record:
    """For `json_pieces`."""
    return image | {"detections": iter(image["detections"])}
