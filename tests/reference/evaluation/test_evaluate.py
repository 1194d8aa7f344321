import json

import pytest
from PIL import Image

from rsdet_reference import InputError, evaluate
from tests.reference.datasets import coco_document, write_coco, write_json
from tests.reference.stand_ins import BlobFinder, blob_detector


@pytest.fixture
def patch_finder():
    """It calls the bright patch in each image class 'c'."""
    return blob_detector(BlobFinder(label=2), class_names=[*"abc"], class_ids=[1, 2, 3], size=192)


def test_classes_are_matched_by_name(patch_finder, tmp_path):
    document = coco_document(tmp_path, [0, 3, 6])
    document["categories"] = [{"id": 1, "name": "c"}, {"id": 2, "name": "unused"}]
    report = evaluate(patch_finder, write_json(tmp_path / "test.json", document)).report()
    assert (report["AP"], report["images"], report["split"]) == (pytest.approx(1), 3, "test")
    assert [(row["class"], row["objects"]) for row in report["per_class"]] == [
        ("c", 3),
        ("unused", 0),
    ]
    assert (report["precision"], report["recall"], report["miss_rate"]) == (1, 1, 0)
    assert report["by_size"]["large"]["objects"] == 3
    assert report["images_per_second"] > 0
    json.dumps(report, allow_nan=False)


def test_plots_keep_class_names_as_text(patch_finder, tmp_path):
    document = coco_document(tmp_path, [0, 1, 2])
    document["categories"].append({"id": 4, "name": r"$\nosuchsymbol$"})
    evaluate(patch_finder, write_json(tmp_path / "test.json", document)).save_plots(tmp_path / "p")
    for name in ("precision_recall.png", "confusion_matrix.png"):
        assert Image.open(tmp_path / "p" / name).width > 400


def test_unknown_classes_are_named(weights, nwpu):
    with pytest.raises(InputError, match=r"not trained on \(airplane, ship\)"):
        evaluate(weights, nwpu)


def test_training_images_are_scored_only_on_request(weights, tmp_path):
    data = write_coco(tmp_path, train=range(3))
    with pytest.raises(InputError, match="--split train"):
        evaluate(weights, data)
    assert evaluate(weights, data, split="train").report()["images"] == 3


def test_images_that_were_trained_on_never_pass_for_validation_images(weights, coco):
    with pytest.raises(InputError, match="has no val images"):
        evaluate(weights, coco, split="val")
