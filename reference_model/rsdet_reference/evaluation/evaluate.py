"""Running a detector over a split, and scoring what it finds."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.console import progress_bar
from rsdet_reference.data import Dataset, Sample, Split
from rsdet_reference.errors import InputError
from rsdet_reference.evaluation.coco_metrics import CocoMetrics, coco_metrics
from rsdet_reference.evaluation.error_views import save_errors
from rsdet_reference.evaluation.held_out import scored_images
from rsdet_reference.evaluation.matching import IOU, Comparison, compare
from rsdet_reference.evaluation.plots import ByScore, save_plots
from rsdet_reference.evaluation.size_metrics import metrics_by_share, share_of
from rsdet_reference.evaluation.tally import FALSE_ALARM, MISS, Tally, tally
from rsdet_reference.evaluation.voc_metrics import voc_metrics
from rsdet_reference.files import writing
from rsdet_reference.imagery import open_scene
from rsdet_reference.inference import Detector
from rsdet_reference.inference.dota_results import task_1_files
from rsdet_reference.text import folded

_TIMED_IMAGES, _MOST_TIMED_SECONDS = 20, 20


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    split: Split
    name: str  # of the split, or of the list or folder that was scored as the test
    coco: CocoMetrics
    thresholds: list[float]  # for each class, the lowest score that `tally` counts
    tally: Tally
    by_size: dict[str, dict[str, float | None]]
    images_per_second: float
    voc: dict[str, float | None]
    found: list[Detections] = field(repr=False)  # for each image, also below the threshold
    compared: Comparison = field(repr=False)

    @property
    def threshold(self) -> float:
        """The lowest of the classes' thresholds."""
        return min(self.thresholds)

    def report(self) -> dict[str, Any]:
        """The figures as `rsdet eval --json` prints them."""
        hits, objects = int(self.tally.found.sum()), self.tally.confusion.sum(dim=1).tolist()
        classes = zip(self.dataset.class_names, self.dataset.class_ids, strict=True)
        counted, outcomes = (
            self.tally.confusion.sum(dim=0).tolist(),
            (o for _, o in self.tally.judged),
        )
        excess = [int((own == FALSE_ALARM).sum() - (own == MISS).sum()) for own in outcomes]
        return {
            **self.coco.summary,
            **self.voc,
            "oriented": any(own.corners is not None for own in self.found),
            "split": self.name,
            "images": len(self.dataset.split(self.split)),
            "missing_images": self.dataset.missing.get(self.split, 0),
            "objects": len(self.tally.found),
            "max_detections": self.coco.max_detections,
            "threshold": self.threshold,
            "iou": IOU,
            "precision": share_of(hits, hits + self.tally.false_alarms),
            "recall": share_of(hits, len(self.tally.found)),
            "miss_rate": share_of(len(self.tally.found) - hits, len(self.tally.found)),
            "counted": hits + self.tally.false_alarms,
            "count_error": share_of(sum(excess), len(self.tally.found)),
            "count_mae": fmean(map(abs, excess)),
            "images_per_second": self.images_per_second,
            "by_size": self.by_size,
            "per_class": [
                {"class": name, "category_id": category, "objects": objects[label]}
                | self.coco.per_class[label]
                | {"threshold": self.thresholds[label], "counted": counted[label]}
                | {"count_error": share_of(counted[label] - objects[label], objects[label])}
                for label, (name, category) in enumerate(classes)
            ],
            "notes": self.dataset.notes,
        }

    def save_plots(self, folder: str | os.PathLike[str]) -> None:
        """Write precision_recall.png and confusion_matrix.png."""
        names, confusion = self.dataset.class_names, self.tally.confusion.numpy()
        compared, report = self.compared, self.report()
        order = compared.best_first[compared.counts[compared.best_first]]
        hits = (compared.matches[order] >= 0).cumsum()
        by_score = ByScore(compared.found.scores.numpy()[order], hits, len(self.tally.found))
        point = report["recall"], report["precision"]
        save_plots(
            Path(folder), names, self.coco.curves, by_score, confusion, point, self.thresholds
        )

    def save_errors(self, folder: str | os.PathLike[str]) -> None:
        """Draw hits, misses and false alarms, worst image first, and map them where possible."""
        save_errors(Path(folder), self.dataset, self.dataset.split(self.split), self.tally.judged)

    def save_dota(self, folder: str | os.PathLike[str]) -> None:
        """Write DOTA's Task 1 files, one for each class, with all the detections."""
        names, samples = self.dataset.class_names, self.dataset.split(self.split)
        rows = (
            (sample.path, names[label], score, corners)
            for sample, own in zip(samples, self.found, strict=True)
            for label, score, corners in zip(
                own.labels.tolist(), own.scores.tolist(), own.outlines().tolist(), strict=True
            )
        )
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, content in task_1_files(rows, [sample.path for sample in samples], names).items():
            with writing(Path(folder, name)) as partial:
                partial.write_bytes(content)


def evaluate(
    detector: Detector | str | os.PathLike[str],
    data: Dataset | str | os.PathLike[str],
    *,
    split: str | None = None,
    threshold: float | None = None,
    **reading: Any,
) -> Evaluation:
    """Score a detector, or a weights file, on images that it has not learned from.

    Args:
        split: By default test, or else val. It may also be train, or a list or folder of the
            dataset, such as test_inshore.
        threshold: The lowest score that counts for precision, recall and the miss rates; by
            default each class has its own.
        reading: Options of `read_dataset`, such as `labels` or `splits`.
    """
    if not isinstance(detector, Detector):
        detector = Detector.load(detector)
    lowest = detector.lowest_scores(threshold)
    data, scored = scored_images(data, detector.card, split, **reading)
    samples, classes = data.require_split(scored), len(data.class_names)
    found = find_candidates(detector, data, samples)
    own = dict(zip(_label_map(detector, data, samples).tolist(), lowest, strict=True))
    thresholds = [own.get(label, max(lowest)) for label in range(classes)]
    counts = tally(compared := compare(samples, found, classes), thresholds)
    return Evaluation(
        data,
        scored,
        split or scored,
        coco_metrics(compared),
        thresholds,
        counts,
        metrics_by_share(compared, counts.found),
        _images_per_second(detector, samples[:_TIMED_IMAGES], lowest),
        voc_metrics(compared),
        found,
        compared,
    )


def score_detections(
    samples: Sequence[Sample], found: Sequence[Detections], num_classes: int
) -> dict[str, float | None]:
    """The average precisions of any detector, by the same rules as in `evaluate`.

    Args:
        samples: The images, such as `read_dataset(path).split("test")`.
        found: For each of them its detections, with the dataset's labels. If they have corners,
            they are scored by the overlap of polygons.
    """
    compared = compare(samples, found, num_classes)
    return coco_metrics(compared).summary | voc_metrics(compared)


def average_precisions(
    detector: Detector, data: Dataset, samples: list[Sample]
) -> dict[str, float | None]:
    """COCO's six figures alone."""
    found = find_candidates(detector, data, samples)
    return coco_metrics(compare(samples, found, len(data.class_names))).summary


def find_candidates(detector: Detector, data: Dataset, samples: list[Sample]) -> list[Detections]:
    """What the detector finds in each image, with the dataset's labels."""
    to_dataset, found = _label_map(detector, data, samples), []
    with progress_bar() as bar:
        ahead = detector.ahead([sample.path for sample in samples], None)
        for sample in bar.track(samples, description="Scoring"):
            own = detector.run(sample.path, None, next(ahead), sample.region)
            labels = to_dataset[own.labels]
            found.append(replace(own, labels=labels).select(labels >= 0))
    return found


def _images_per_second(detector: Detector, samples: Sequence[Sample], lowest: list[float]) -> float:
    """At batch 1, from pixels in memory to boxes on the CPU, by the median image."""
    seconds = []
    for sample in samples:
        with open_scene(sample.path) as scene:
            scene.overview(max(sample.shape), [1])  # decodes a picture
            started = time.perf_counter()
            detector.run(scene, lowest, {}, sample.region)
        seconds.append(time.perf_counter() - started)
        if sum(seconds) > _MOST_TIMED_SECONDS:
            break
    return 1 / median(seconds)


def _label_map(detector: Detector, data: Dataset, samples: list[Sample]) -> torch.Tensor:
    """The dataset's label for each of the model's, by name, or -1 where it has none."""
    known, names = (list(map(folded, side.class_names)) for side in (detector, data))
    if known == names:
        return torch.arange(len(names))
    present = torch.cat([sample.objects.labels for sample in samples]).unique().tolist()
    if unknown := [data.class_names[label] for label in present if names[label] not in known]:
        raise InputError(
            f"{data.path} has objects of classes that the model was not trained on "
            f"({', '.join(unknown)}); its classes are {', '.join(detector.class_names)}"
        )
    # Some exports repeat a name for a parent category that has no objects.
    by_name = {names[label]: label for label in [*range(len(names)), *present]}
    return torch.tensor([by_name.get(name, -1) for name in known])
