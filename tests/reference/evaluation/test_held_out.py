"""What a model has learned from is never scored as a test."""

import json
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

from rsdet_reference import InputError, evaluate, read_dataset, train
from rsdet_reference.data.splits.seen_images import for_training, remember
from tests.reference.data.test_splits import annotate, sides
from tests.reference.datasets import ROWS, TINY, write_noise, write_text
from tests.reference.rasters import write_raster
from tests.reference.stand_ins import blob_detector


def trained_on(folder, earlier=None, **options):
    """A detector with the memory of a run on this dataset, and that run's split."""
    memory = earlier.card.split if earlier else {}
    data = for_training(read_dataset(folder, **options), memory)
    return blob_detector(class_names=["ship"], split=remember(data, memory)), sides(data)


def scored(detector, data, **options):
    evaluation = evaluate(detector, data, **options)
    return {sample.path.stem for sample in evaluation.dataset.split(evaluation.split)}


def named(sides, split):
    return {name for name, own in sides.items() if own == split}


def rename_all(folder):
    for file in list(folder.iterdir()):
        file.rename(file.with_name(f"x{file.name}"))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_the_test_outlasts_additions_renaming_and_new_metadata(tmp_path, suffix):
    detector, split = trained_on(write_noise(tmp_path, range(40), suffix))
    for image in tmp_path.glob(f"*.{suffix}"):
        annotate(image)
    rename_all(tmp_path)
    write_noise(tmp_path, range(40, 50))
    assert scored(detector, tmp_path) == {f"x{name}" for name in named(split, "test")}
    assert scored(detector, read_dataset(tmp_path)) == scored(detector, tmp_path)


def test_the_test_outlasts_a_new_compression(tmp_path):
    detector, split = trained_on(write_noise(tmp_path, range(40)))
    for image in list(tmp_path.glob("*.png")):
        Image.open(image).save(image.with_suffix(".jpg"))
        image.unlink()
    assert scored(detector, tmp_path) == named(split, "test")


def test_nearly_empty_rasters_are_told_apart_also_after_new_tags(tmp_path):
    for n in range(20):
        pixels = np.zeros((3, 300, 300), np.uint8)
        pixels[:, 7, 5 + n] = 200
        write_raster(tmp_path / f"{n}.tif", pixels, crs=None)
        write_text(tmp_path / f"{n}.xml", ROWS["voc"](1, 1, 9, 9))
    detector, split = trained_on(tmp_path)
    for path in tmp_path.glob("*.tif"):
        with rasterio.open(path, "r+") as file:
            file.update_tags(checked="yes")
    assert scored(detector, tmp_path) == named(split, "test")


def test_of_another_dataset_all_that_is_unseen_is_scored(tmp_path):
    detector, split = trained_on(write_noise(tmp_path / "a", [f"p{n}_jpg.rf.1" for n in range(20)]))
    seen, sibling = sorted(named(split, "train"))[:2]
    other = write_noise(tmp_path / "b", [seen, sibling.replace(".1", ".2"), "x", "y"])
    assert scored(detector, other) == {"x", "y"}


def test_weights_remember_what_their_ancestors_saw(tmp_path):
    first, split = trained_on(write_noise(tmp_path / "a", range(30)))
    second, _ = trained_on(write_noise(tmp_path / "b", range(30, 40)), first)
    rename_all(tmp_path / "a")
    assert scored(second, tmp_path / "a") == {f"x{name}" for name in named(split, "test")}
    _, again = trained_on(write_noise(tmp_path / "a", range(50, 60)), first)
    assert {name: again[f"x{name}"] for name in split} == split


def test_init_carries_the_memory_and_eval_the_named_split(tmp_path):
    for folder, numbers in {"train": range(4), "north": [4, 5], "south": [6]}.items():
        write_noise(tmp_path / "a" / folder, numbers)
    splits = {"train": ["train", "south"], "test": "north"}
    first = train(tmp_path / "a", tmp_path / "first", **TINY, epochs=1, splits=splits)
    assert scored(first, tmp_path / "a") == {"4", "5"}
    write_noise(tmp_path / "b/train", range(10, 14))
    write_noise(tmp_path / "b/test", [6, 14])
    second = train(tmp_path / "b", tmp_path / "second", **TINY | {"init": first}, epochs=1)
    assert json.loads((tmp_path / "second/split.json").read_text())["test"] == ["test/14.png"]
    report = evaluate(second, tmp_path / "b").report()
    assert report["images"] == 1
    assert report["notes"][0].endswith("have learned from (1): test/6.png")


def test_a_test_of_trained_images_alone_is_refused(tmp_path):
    detector, _ = trained_on(write_noise(tmp_path / "train", range(3)))
    with pytest.raises(InputError, match="learned from them all"):
        evaluate(detector, shutil.copytree(tmp_path / "train", tmp_path / "test"))


def test_a_copy_of_a_test_image_in_another_file_type_is_not_trained_on(tmp_path):
    write_noise(tmp_path / "train", range(3))
    image = write_noise(tmp_path / "test", [2]) / "2.png"
    Image.open(image).save(image.with_suffix(".bmp"))
    image.unlink()
    assert trained_on(tmp_path)[1] == {"0": "train", "1": "train", "2": "test"}


def test_any_list_can_be_scored_but_not_what_was_trained_on(tmp_path):
    write_noise(tmp_path, range(6))
    lists = {"train": "0 1 2", "test": "3 4", "test_inshore": "4", "night": "2 3 5"}
    for name, numbers in lists.items():
        write_text(tmp_path / f"ImageSets/Main/{name}.txt", numbers.replace(" ", "\n"))
    detector, _ = trained_on(tmp_path)
    found = [scored(detector, tmp_path, split=name) for name in (None, "test_inshore", "night")]
    assert found == [{"3", "4"}, {"4"}, {"3", "5"}]
    report = evaluate(detector, read_dataset(tmp_path), split="night").report()
    assert (report["split"], report["missing_images"]) == ("night", 0)


@pytest.mark.parametrize("gone", ["*.png", "*.*"])
@pytest.mark.parametrize("layout", ["given", "ours"])
def test_the_report_says_when_test_images_are_missing(tmp_path, gone, layout):
    write_noise(tmp_path / ("train" if layout == "given" else "a"), range(30))
    write_noise(tmp_path / ("test" if layout == "given" else "b"), range(30, 34))
    detector, split = trained_on(tmp_path)
    assert evaluate(detector, tmp_path).report()["missing_images"] == 0
    for name in sorted(named(split, "test"))[:2]:
        for file in list(tmp_path.rglob(name + gone[1:])):
            file.unlink()
    report = evaluate(detector, tmp_path).report()
    assert (report["images"], report["missing_images"]) == (len(named(split, "test")) - 2, 2)
