"""Running a detector over a split, and scoring what it finds."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.console import progress_bar, say
from rsdet_reference.data import Dataset, Sample, Split, read_dataset
from rsdet_reference.errors import InputError
from rsdet_reference.evaluation.coco_metrics import CocoMetrics, coco_metrics
from rsdet_reference.inference import Detector


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: Split
    coco: CocoMetrics

    def report(self) -> dict[str, Any]:
        """The figures as `rsdet eval --json` prints them."""
        samples = self.dataset.split(self.split)
        counts = torch.cat([sample.objects.labels for sample in samples]).bincount(
            minlength=len(self.dataset.class_names)
        )
        classes = zip(self.dataset.class_names, self.dataset.class_ids, strict=True)
        return {
            **self.coco.summary,
            "split": self.split,
            "images": len(samples),
            "max_detections": self.coco.max_detections,
            "per_class": [
                {"class": name, "category_id": category, "objects": int(counts[label])}
                | self.coco.per_class[label]
                for label, (name, category) in enumerate(classes)
            ],
        }


def evaluate(
    detector: Detector | str | os.PathLike[str],
    data: Dataset | str | os.PathLike[str],
    *,
    split: Split | None = None,
) -> Evaluation:
    """Score a detector, or a weights file, on `split`: by default test, or else val."""
    if not isinstance(detector, Detector):
        detector = Detector.load(detector)
    if not isinstance(data, Dataset):
        data = read_dataset(data, holdout=split == "val" and detector.card.holdout)
        for note in data.notes:
            say(note)
    split = split or _default_split(data)
    samples = data.require_split(split)
    to_dataset = _label_map(detector, data, samples)

    found = []
    with progress_bar() as bar:
        for sample in bar.track(samples, description="Scoring"):
            boxes, scores, labels = detector.predict(sample.path, threshold=0)
            labels = to_dataset[labels]
            found.append(Detections(boxes, scores, labels).select(labels >= 0))
    return Evaluation(data, split, coco_metrics(samples, found, len(data.class_names)))


def _default_split(data: Dataset) -> Split:
    if data.split("test"):
        return "test"
    if data.split("val"):
        return "val"
    raise InputError(
        f"{data.path} has no test or val images. To score the images that count as "
        "training images, ask for --split train; after training with --holdout, for --split val"
    )


def _label_map(detector: Detector, data: Dataset, samples: list[Sample]) -> torch.Tensor:
    """The dataset's label for each of the model's, by name, or -1 where it has none."""
    known, names = detector.class_names, data.class_names
    if known == names:
        return torch.arange(len(names))
    present = torch.cat([sample.objects.labels for sample in samples]).unique().tolist()
    if unknown := [names[label] for label in present if names[label] not in known]:
        raise InputError(
            f"{data.path} has objects of classes that the model was not trained on "
            f"({', '.join(unknown)}); its classes are {', '.join(known)}"
        )
    # Some exports repeat a name for a parent category that has no objects.
    by_name = {names[label]: label for label in [*range(len(names)), *present]}
    return torch.tensor([by_name.get(name, -1) for name in known])
