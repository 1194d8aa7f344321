from pathlib import Path

import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rsdet_reference import Detections
from rsdet_reference.data import Sample
from rsdet_reference.evaluation.coco_metrics import coco_metrics
from rsdet_reference.evaluation.matching import compare

NOTHING = Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.int64))


def random_image(count):
    corners, sides = 500 * torch.rand(count, 2), 8 + 200 * torch.rand(count, 1) ** 2
    boxes = torch.cat([corners, corners + sides * (0.7 + 0.6 * torch.rand(count, 2))], dim=1)
    sample = Sample(Path(), boxes, torch.randint(3, (count,)), torch.rand(count) < 0.1, "test")
    guesses = (boxes + 0.06 * sides * torch.randn(8, count, 4).clamp(-3, 3)).flatten(0, 1)
    labels = sample.labels.repeat(8).where(torch.rand(8 * count) < 0.8, 1)
    return sample, Detections(guesses, torch.rand(8 * count), labels)


def pycocotools_evaluation(samples, found, cap):
    def entries(images, key):
        return [
            {"image_id": image, "category_id": int(label), key: value.item()}
            | {"bbox": [*box[:2].tolist(), *(box[2:].double() - box[:2].double()).tolist()]}
            for image, (boxes, values, labels) in enumerate(images)
            for box, value, label in zip(boxes, values, labels, strict=True)
        ]

    annotations = entries([(s.boxes, s.ignore, s.labels) for s in samples], "iscrowd")
    for number, annotation in enumerate(annotations, start=1):
        annotation.update(id=number, area=annotation["bbox"][2] * annotation["bbox"][3])
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(samples))],
        "categories": [{"id": label} for label in range(4)],
        "annotations": annotations,
    }
    truth.createIndex()
    evaluation = COCOeval(
        truth,
        truth.loadRes(entries([(f.boxes, f.scores, f.labels) for f in found], "score")),
        "bbox",
    )
    evaluation.params.maxDets = [1, 10, cap]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@pytest.mark.parametrize("most", [60, 160])
def test_equals_pycocotools(most):
    samples, found = zip(*map(random_image, [5, 0, most, 12, 1]), strict=True)
    ours = coco_metrics(compare(samples, found, num_classes=4))
    assert ours.max_detections == max(100, int((~samples[2].ignore).sum()))
    theirs = pycocotools_evaluation(samples, found, ours.max_detections)

    # pycocotools' own first figure assumes a cap of 100.
    by_class = theirs.eval["precision"][:, :, :3, 0, -1]
    expected = [by_class.mean(), *theirs.stats[1:6]]
    assert min(expected) > 0.01
    assert list(ours.summary) == ["AP", "AP50", "AP75", "APs", "APm", "APl"]
    assert list(ours.summary.values()) == pytest.approx(expected, abs=1e-6)
    for label in range(3):
        figures = {"AP": by_class[..., label].mean(), "AP50": by_class[0, :, label].mean()}
        assert ours.per_class[label] == pytest.approx(figures, abs=1e-6)
    assert ours.per_class[3] == {"AP": None, "AP50": None}


def grid_sample(count):
    corners = 20.0 * torch.stack([torch.arange(count) % 25, torch.arange(count) // 25], dim=1)
    boxes = torch.cat([corners, corners + 10], dim=1)
    return Sample(Path(), boxes, torch.zeros(count).long(), torch.zeros(count).bool(), "test")


def test_500_perfect_boxes_score_one():
    sample = grid_sample(500)
    metrics = coco_metrics(
        compare([sample], [Detections(sample.boxes, torch.rand(500), sample.labels)], 1)
    )
    assert (metrics.summary["AP"], metrics.max_detections) == (pytest.approx(1), 500)
    assert metrics.summary["APl"] is None


def test_no_detections_score_zero():
    assert coco_metrics(compare([grid_sample(3)], [NOTHING], 1)).summary["AP"] == 0
