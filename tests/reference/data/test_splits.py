import json
import shutil

import pytest

from rsdet_reference import evaluate, read_dataset, train
from tests.reference.datasets import TINY, write_coco, write_labelled


def names(samples):
    return {sample.path.name for sample in samples}


@pytest.fixture
def unsplit(tmp_path):
    """Fifty images, of which ten have a rare class and one a class of its own."""
    files = write_labelled(tmp_path / "data", "dota", "images", "labelTxt", range(50))
    for number, file in enumerate(files[:11]):
        file.write_text(file.read_text().replace("ship", "rare" if number else "single"))
    return tmp_path / "data"


def test_our_split_is_stratified_and_does_not_depend_on_the_folder(unsplit, tmp_path):
    data = read_dataset(unsplit, holdout=True)
    assert [len(data.split(split)) for split in ("train", "val", "test")] == [36, 4, 10]
    tested = [data.class_names[sample.labels[0]] for sample in data.split("test")]
    assert (tested.count("rare"), tested.count("single")) == (2, 0)
    moved = read_dataset(unsplit.rename(tmp_path / "moved"))
    assert names(moved.split("test")) == names(data.split("test"))


def test_duplicates_stay_on_one_side(unsplit):
    for number in range(25):
        shutil.copy(unsplit / f"images/{number}.png", unsplit / f"images/{number + 25}.png")
    splits = {int(s.path.stem): s.split for s in read_dataset(unsplit, holdout=True).samples}
    assert set(splits.values()) == {"train", "val", "test"}
    assert all(splits[number] == splits[number + 25] for number in range(25))


def test_duplicates_across_a_given_split_are_reported(tmp_path):
    write_labelled(tmp_path, "voc", "train", "train", [1, 2])
    write_labelled(tmp_path, "voc", "test", "test", [2, 3])
    (note,) = read_dataset(tmp_path).notes
    assert note.endswith("own splits (1): test/2.png = train/2.png")


def test_eval_uses_the_runs_split_though_the_dataset_has_changed(unsplit, tmp_path):
    weights = train(unsplit, tmp_path / "run", **TINY, epochs=1, holdout=True, tile=0)
    saved = json.loads((tmp_path / "run/split.json").read_text())
    write_labelled(unsplit, "dota", "images", "labelTxt", range(50, 70))
    assert {f"images/{n}" for n in names(read_dataset(unsplit).split("test"))} != set(saved["test"])
    data = evaluate(weights, unsplit).dataset
    for split in ("val", "test"):
        assert list(map(data.name_of, data.split(split))) == saved[split]

    # Of another dataset, all that the run has not seen is scored.
    trained_on = int(saved["train"][-1].removeprefix("images/").removesuffix(".png"))
    write_labelled(tmp_path / "other", "dota", "images", "labelTxt", [trained_on, 70, 71, 72])
    assert evaluate(weights, tmp_path / "other").report()["images"] == 3


def test_test_images_that_a_model_was_trained_on_are_named(weights, tmp_path, capsys):
    evaluate(weights, write_coco(tmp_path, test=[1, 50]))
    assert "trained on these val or test images (1): test/1.png" in capsys.readouterr().err
