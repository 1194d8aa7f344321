"""Scoring by the overlap of polygons, against pycocotools' matching on torchvision's overlaps."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou
from torchvision.transforms.v2.functional import to_pil_image

from rsdet_reference import Detections, evaluate, score_detections
from rsdet_reference.data import Sample
from rsdet_reference.evaluation.threshold import with_thresholds_on
from tests.reference.rotated import moored, painted, rectangle
from tests.reference.stand_ins import ShipFinder, blob_detector


def corners(rows):
    return torch.stack([rectangle(*row) for row in rows])


def sample_of(rows, labels=None, difficult=(), crowds=()):
    shapes = Detections.of(corners(rows), None, None)
    ignore = torch.isin(torch.arange(len(rows)), torch.tensor([*difficult, *crowds]))
    labels = torch.zeros(len(rows)).long() if labels is None else torch.tensor(labels)
    about = {"difficult": difficult, "corners": shapes.corners}
    return Sample(Path(), shapes.boxes, labels, ignore, "test", **about)


def overlaps(rows, others):
    """Torchvision's angles run the other way."""
    a, b = (torch.tensor(np.array(own) * [1, 1, 1, 1, -1]).float() for own in (rows, others))
    return box_iou(a, b, fmt="cxcywhr").double().numpy()


@pytest.fixture(scope="module")
def images():
    """For each, the objects' centres, sides and angles, and their labels; then the guesses'."""
    random, images = np.random.default_rng(0), []
    for count in (25, 3, 40):
        rows = random.uniform([0, 0, 1, 0.3, 0], [300, 300, 1, 0.6, 180], (count, 5))
        rows[:, 2:4] *= random.uniform(20, 200, (count, 1))
        guesses, labels = np.tile(rows, (3, 1)), random.integers(2, size=count)
        guesses[:, :4] += random.normal(0, 0.12, (3 * count, 4)).clip(-0.3, 0.3) * guesses[:, 3:4]
        guesses[:, 4] += random.normal(0, 8, 3 * count)
        images.append((rows, labels, guesses, np.tile(labels, 3), random.random(3 * count)))
    return images


def ours(images):
    samples = [sample_of(rows, labels) for rows, labels, *_ in images]
    found = [Detections.of(corners(g), torch.tensor(s), torch.tensor(c)) for *_, g, c, s in images]
    return score_detections(samples, found, 2)


def test_cocos_figures(images):
    def as_coco(parts):
        coco, categories = COCO(), [{"id": 0}, {"id": 1}]
        entries = [
            {"image_id": image, "category_id": label, "row": row, "score": score, "iscrowd": 0}
            | {"area": row[2] * row[3]}
            for image, part in enumerate(parts)
            for row, label, score in zip(*part, strict=True)
        ]
        coco.dataset = {"images": [{"id": n} for n in range(len(parts))], "categories": categories}
        coco.dataset["annotations"] = [own | {"id": n + 1} for n, own in enumerate(entries)]
        coco.createIndex()
        return coco

    class Rotated(COCOeval):
        def computeIoU(self, *key):
            found = sorted(self._dts[key], key=lambda own: -own["score"])[:100]
            rows = [[own["row"] for own in side] for side in (found, self._gts[key])]
            return overlaps(*rows) if all(rows) else []

    truth = as_coco([(rows, labels, labels) for rows, labels, *_ in images])
    theirs = Rotated(truth, as_coco([image[2:] for image in images]), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert min(theirs.stats[:6]) > 0.01
    assert list(ours(images).values())[:6] == pytest.approx(theirs.stats[:6], abs=1e-6)


def test_vocs_figures(images):
    eleven, every = [], []
    for label in (0, 1):
        guesses = [
            (score, number, overlaps([guess], rows[labels == label])[0])
            for number, (rows, labels, *found) in enumerate(images)
            for guess, own, score in zip(*found, strict=True)
            if own == label
        ]
        taken, curve = set(), []
        count = sum((labels == label).sum() for _, labels, *_ in images)
        for rank, (_, number, ious) in enumerate(sorted(guesses, reverse=True), start=1):
            if ious.max() > 0.5:
                taken.add((number, ious.argmax()))
            curve.append((len(taken) / count, len(taken) / rank))
        for figures, recalls in (
            (eleven, np.arange(11) / 10),
            (every, np.arange(1, count + 1) / count),
        ):
            figures.append(np.mean([max([p for r, p in curve if r >= x] or [0]) for x in recalls]))
    scores = ours(images)
    assert 0.2 < scores["AP50_all_point"] < 0.9
    assert scores["AP50_all_point"] == pytest.approx(np.mean(every))
    assert scores["AP50_11_point"] == pytest.approx(np.mean(eleven))


def test_the_right_hull_at_the_wrong_angle_is_a_hit_only_for_an_upright_model():
    sample = sample_of([(50, 50, 60, 10, 45)])
    found = Detections.of(corners([(50, 50, 60, 10, -45)]), torch.ones(1), sample.labels)
    for own, expected in ((found, 0), (found.upright(), 1), (found.select([]), 0)):
        scores = score_detections([sample], [own], 1)
        figures = [scores[name] for name in ("AP", "AP50_11_point", "AP50_all_point")]
        assert figures == pytest.approx([expected] * 3)


def test_difficult_objects_and_crowds_excuse_only_what_lies_on_them():
    rows = [(50, 50, 60, 10, 45), (150, 50, 60, 10, 45), (300, 300, 200, 40, 45)]
    sample = sample_of(rows, difficult=[1], crowds=[2])
    guesses = [rows[1], rows[1], (300, 300, 20, 10, 0), rows[0], (350, 250, 20, 10, 0)]
    found = Detections.of(corners(guesses), torch.linspace(0.9, 0.5, 5), torch.zeros(5).long())
    for own, expected in ((found, 1), (replace(found, scores=found.scores[[0, 1, 2, 4, 3]]), 0.5)):
        scores = score_detections([sample], [own], 1)
        assert [scores["AP"], scores["AP50_all_point"]] == pytest.approx([expected] * 2)


def test_an_oriented_detector_from_dotas_labels_to_its_results(tmp_path):
    ships = moored(64, 64, 4, 80, 10, 40, gap=6)
    to_pil_image(painted(ships, 128, 128)).save(tmp_path / "P1.png")
    rows = (" ".join(map(str, own)) for own in ships.corners.flatten(1).tolist())
    (tmp_path / "P1.txt").write_text("".join(f"{row} a 0\n" for row in rows))
    detector = blob_detector(ShipFinder(), size=128)
    evaluation = evaluate(detector, tmp_path, split="train")
    report = evaluation.report()
    assert (report["oriented"], report["recall"], report["AP75"]) == (True, 1, pytest.approx(1))
    assert report["APs"] is not None  # by 80 × 10, and not by the hull
    assert with_thresholds_on(detector, evaluation.dataset.samples, 1).threshold == 0.5

    evaluation.save_dota(tmp_path / "results")
    lines = [row.split() for row in (tmp_path / "results/Task1_a.txt").read_text().splitlines()]
    assert [line[:2] for line in lines] == [["P1", "1"]] * 4
    written = torch.tensor([[*map(float, line[2:])] for line in lines]).view(-1, 4, 2)
    assert torch.allclose(written, evaluation.found[0].corners, atol=0.01)
