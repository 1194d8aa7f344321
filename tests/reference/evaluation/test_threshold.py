from dataclasses import replace

import numpy as np
import pytest
import torch

from rsdet_reference import Detections, evaluate
from rsdet_reference.evaluation.matching import compare
from rsdet_reference.evaluation.tally import tally
from rsdet_reference.evaluation.threshold import with_thresholds, with_thresholds_on
from tests.reference.datasets import write_coco
from tests.reference.evaluation.test_coco_metrics import NOTHING, grid_sample, random_image
from tests.reference.stand_ins import BlobFinder, blob_detector

CARD = blob_detector(class_names=[*"abc"], class_ids=[1, 2, 3]).card


def test_no_threshold_for_all_classes_has_a_better_f1():
    samples, found = zip(*map(random_image, [5, 0, 12]), strict=True)
    compared = compare(samples, found, 3)

    def f1(threshold):
        counts = tally(compared, [threshold] * 3)
        hits = int(counts.found.sum())
        return 2 * hits / (hits + counts.false_alarms + len(counts.found))

    assert f1(with_thresholds(CARD, compared).threshold) == max(map(f1, compared.found.scores))
    assert with_thresholds(CARD, compare(samples, [NOTHING] * 3, 3)) == CARD


def skewed_image(rare):
    """Class 0 scores low, and the rare class 1 has many confident false alarms."""
    sample = grid_sample(20 + rare)
    sample = replace(sample, labels=(torch.arange(20 + rare) >= 20).long(), shape=(500, 500))
    scores = torch.where(
        sample.labels == 1, 0.8 + 0.2 * torch.rand(20 + rare), 0.6 * torch.rand(20 + rare)
    )
    alarms = Detections(sample.boxes[:4] + 200, 0.85 * torch.rand(4), torch.tensor([0, 1, 1, 1]))
    return sample, Detections.join([Detections(sample.boxes, scores, sample.labels), alarms])


def counts_at(thresholds, images):
    counts = tally(compare(*zip(*images, strict=True), 3), thresholds).confusion
    return (counts.sum(dim=0) / counts.sum(dim=1))[:2].tolist()


def test_each_class_is_counted_without_bias_on_new_images():
    chosen_on, new = ([skewed_image(rare=n % 2) for n in range(400)] for _ in range(2))
    card = with_thresholds(CARD, compare(*zip(*chosen_on, strict=True), 3))
    assert counts_at(card.thresholds, new) == pytest.approx([1, 1], abs=0.15)
    assert counts_at([card.threshold] * 3, new)[1] > 3
    assert card.thresholds[2] == card.threshold


def test_a_few_training_images_stand_for_all_although_rare_classes_are_favoured():
    images = [skewed_image(rare=2 * (n % 10 == 0)) for n in range(600)]
    by_name = {str(n): found for n, (_, found) in enumerate(images)}
    detector, asked = blob_detector(class_names=[*"abc"], class_ids=[1, 2, 3]), []
    detector.run = lambda path, *_: asked.append(path) or by_name[path]
    samples = [replace(sample, path=str(n)) for n, (sample, _) in enumerate(images)]
    card = with_thresholds_on(detector, samples, 150)
    assert (len(asked), np.mean([int(path) % 10 == 0 for path in asked]) > 0.25) == (150, True)
    assert counts_at(card.thresholds, images) == pytest.approx([1, 1], abs=0.3)


def test_predict_and_eval_use_the_threshold_of_each_class(tmp_path):
    class Unsure(BlobFinder):
        def choose(self, boxes, scores, threshold):
            both = boxes.repeat(2, 1)
            return Detections(both, torch.tensor([0.5, 0.5]), torch.tensor([0, 1]))

    about = {"class_names": [*"bac"], "class_ids": [1, 2, 3], "thresholds": [0.4, 0.6, 0.5]}
    detector, data = blob_detector(Unsure(), **about), write_coco(tmp_path)
    assert detector.predict(data / "test/8.png").labels.tolist() == [0]
    assert detector.predict(data / "test/8.png", 0.5).labels.tolist() == [0, 1]
    rows = evaluate(detector, data).report()["per_class"]
    assert [(row["threshold"], row["counted"]) for row in rows] == [(0.6, 0), (0.4, 4), (0.5, 0)]
