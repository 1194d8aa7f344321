"""Miss rates, precision, recall and sizes, on cases small enough to count by hand."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from rsdet_reference import Detections
from rsdet_reference.data.sample import Sample
from rsdet_reference.evaluation.coco_metrics import coco_metrics
from rsdet_reference.evaluation.matching import compare
from rsdet_reference.evaluation.size_metrics import metrics_by_share
from rsdet_reference.evaluation.tally import tally as tally_at


def tally(samples, found, num_classes):
    return tally_at(compare(samples, found, num_classes), [0] * num_classes)


def square(x, side=10):
    return [x, 0, x + side, side]


def sample(*rows, shape=(100, 100)):
    boxes, labels = torch.tensor([row[0] for row in rows]), torch.tensor([row[1] for row in rows])
    ignore = torch.tensor([len(row) > 2 for row in rows]).bool()
    return Sample(Path(), boxes.float().reshape(-1, 4), labels.long(), ignore, "test", shape)


def detections(*rows):
    found = sample(*((box, label) for box, label, _ in rows))
    return Detections(found.boxes, torch.tensor([row[2] for row in rows]), found.labels)


def test_hits_doubles_wrong_classes_and_crowds():
    truth = sample((square(0), 0), (square(20), 0), (square(40), 1), (square(100, 50), 1, True))
    found = detections(
        (square(1), 0, 0.6),  # a double
        (square(0), 0, 0.9),  # a hit
        (square(20), 1, 0.8),  # the wrong class
        (square(44), 1, 0.7),  # IoU 0.43
        (square(110), 1, 0.7),  # on a crowd of its class
        (square(110), 0, 0.7),  # on a crowd of another class
    )
    result = tally([truth], [found], num_classes=2)
    assert (result.found.tolist(), result.false_alarms) == ([True, False, False], 4)
    assert result.confusion.tolist() == [[1, 1, 0], [0, 0, 1], [2, 1, 0]]


def test_a_region_for_any_class_excuses_every_class():
    truth = replace(sample((square(0), 1), (square(100, 50), 0, True)), any_class=[1])
    found = detections((square(110), 1, 0.9), (square(120), 0, 0.9), (square(0), 1, 0.5))
    assert tally([truth], [found], num_classes=2).false_alarms == 0
    assert coco_metrics(compare([truth], [found], 2)).summary["AP"] == pytest.approx(1)


def test_a_difficult_object_excuses_only_the_boxes_that_match_it():
    truth = replace(sample((square(0), 0), (square(100, 50), 0, True)), difficult=[1])
    inside = [(square(100 + 10 * n), 0, 0.9) for n in range(4)]
    matching = [(square(100 + n, 50), 0, 0.8) for n in range(3)]
    found = detections(*inside, *matching, (square(0), 0, 0.5))
    assert tally([truth], [found], num_classes=1).false_alarms == 4
    assert coco_metrics(compare([truth], [found], 1)).summary["AP50"] == pytest.approx(1 / 5)


def test_the_right_class_wins_an_object_over_a_higher_score():
    found = detections((square(0), 1, 0.9), (square(0), 0, 0.5))
    result = tally([sample((square(0), 0))], [found], num_classes=2)
    assert result.confusion.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]]


def test_images_without_objects_or_detections():
    result = tally(
        [sample(), sample((square(0), 0))], [detections((square(0), 0, 1)), detections()], 1
    )
    assert (result.found.tolist(), result.false_alarms) == ([False], 1)
    assert result.confusion.tolist() == [[0, 1], [1, 0]]


def test_sizes_go_by_the_share_of_each_image():
    # In 100×100 pixels, areas of 11, 12, 50 and 51 lie on either side of the two limits.
    boxes = [[0, 10 * row, area, 10 * row + 1] for row, area in enumerate([11, 12, 50, 51])]
    samples = [sample(*((box, 0) for box in boxes)), sample((boxes[3], 0), shape=(500, 100))]
    found = [detections((boxes[1], 0, 0.9), (boxes[3], 0, 0.9)), detections()]
    hits = tally(samples, found, 1).found
    sizes = metrics_by_share(compare(samples, found, 1), hits)
    half = pytest.approx(51 / 101)  # full precision at the recalls from 0 to 50 percent
    assert sizes == {
        "small": {"objects": 2, "AP50": 0, "AP": 0, "miss_rate": 1},
        "medium": {"objects": 2, "AP50": half, "AP": half, "miss_rate": 0.5},
        "large": {"objects": 1, "AP50": pytest.approx(1), "AP": pytest.approx(1), "miss_rate": 0},
    }
