import torch

from rsdet_reference.evaluation.matching import tally
from rsdet_reference.evaluation.threshold import best_threshold
from tests.reference.evaluation.test_coco_metrics import NOTHING, random_image


def test_no_threshold_has_a_better_f1():
    samples, found = zip(*map(random_image, [5, 0, 12]), strict=True)

    def f1(threshold):
        counts = tally(samples, [own.select(own.scores >= threshold) for own in found], 3)
        hits = int(counts.found.sum())
        return 2 * hits / (hits + counts.false_alarms + len(counts.found))

    every = torch.cat([own.scores for own in found])
    assert f1(best_threshold(samples, found, 3)) == max(map(f1, every))
    assert best_threshold(samples, [NOTHING] * 3, 3) is None
