"""What the plain command chooses, and how it trains on crops, crowds and rotated boxes."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from rsdet_reference import Detector, InputError, build_model, read_dataset, train
from rsdet_reference.boxes import Objects
from rsdet_reference.config.run_options import run_options
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.data.loading.augment import AUGMENTATIONS, rotated, thinned
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.data.synthetic import write_scenes
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models.detr.config import AERIAL_RECIPES
from rsdet_reference.models.weights import read_weights
from rsdet_reference.training.auto_config import auto_config
from rsdet_reference.training.fit_scale import fit_scale
from rsdet_reference.training.settings import Settings
from tests.reference.datasets import TINY, write_image, write_text
from tests.reference.rotated import moored, painted


def choices(sides, image=600, images=50, large=math.inf, **options):
    """For square images, each with square objects of these sides. Those over `large` are fields."""
    sides = torch.tensor(sides, dtype=torch.float32)[:, None]
    boxes, labels = torch.cat([0 * sides, 0 * sides, sides, sides], 1), sides[:, 0] > large
    sample = Sample(Path("a.png"), boxes, labels.long(), labels & False, "train", (image, image))
    data = Dataset(Path(), "coco", ["car", "field"], [1, 2], [sample] * images, [], False)
    options = run_options(device="cpu", **options)
    return auto_config(Settings.from_options(options), options, data)


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ({}, "aerial-detr"),
        ({"init": "resnet34", "oriented": True}, "aerial-detr"),
        ({"recipe": "paper"}, "orsso-detr"),
        ({"init": "coco"}, "orsso-detr"),
        ({"fcm": False}, "orsso-detr"),
    ],
)
def test_the_default_model(options, model):
    assert Settings.from_options(run_options(device="cpu", **options)).model == model


@pytest.mark.parametrize(
    ("side", "image", "seen"),
    [(20, 600, 32), (20, 20_000, 32), (40, 800, 40), (64, 1000, 44), (900, 4000, 44)],
)
def test_objects_reach_the_model_at_much_the_same_size(side, image, seen):
    settings = choices([side], image, images=2)
    assert side * settings.recipe.size / settings.tile == pytest.approx(seen, rel=0.01)
    assert settings.recipe.size <= 1024
    assert settings.model_options["strides"] == [8, 16]


def test_large_objects_among_small_ones_get_a_level_and_fit_a_crop():
    settings = choices([20] * 8 + [800], 2000)
    assert settings.model_options["strides"] == [8, 16, 32]
    assert 800 * settings.recipe.size / settings.tile < settings.recipe.crop


@pytest.mark.parametrize("sides", [[12] * 49 + [2000], [20] * 8 + [400] * 12, [30] + [300] * 200])
def test_no_class_shrinks_under_eight_pixels(sides):
    settings = choices(sides, 2400, images=2, large=100)
    zoom = settings.recipe.size / settings.tile
    assert min(sides) * zoom >= 8
    assert max(sides) * zoom <= settings.recipe.crop


def test_classes_that_no_scale_suits_are_named():
    with pytest.raises(InputError, match=r"both car, of 9 px, and field.*--tile and --size"):
        choices([9] * 9 + [4000], 5000, images=2, large=100)
    assert choices([9] * 9 + [4000], 5000, images=2, large=100, tile=5000, size=640).tile == 5000


def test_the_papers_models_cut_tiles_for_the_sake_of_one_small_class():
    boxes, labels = torch.tensor([[0.0, 0, 200, 200]] * 9 + [[0, 0, 10, 10]]), torch.arange(10) // 9
    sample = Sample(Path("a.png"), boxes, labels, labels < 0, "train", (900, 900))
    data = Dataset(Path(), "coco", ["field", "car"], [1, 2], [sample], [], False)
    assert fit_scale(data, 640, None, None) == Scale(640)


def test_resuming_notices_a_box_that_was_turned_within_its_hull(tmp_path):
    write_image(tmp_path / "data/a.png")
    labels = write_text(tmp_path / "data/a.txt", "4 10 10 4 60 54 54 60 ship 0")
    train(labels.parent, tmp_path / "run", **TINY, oriented=True, epochs=2, stop_after=1)
    labels.write_text("54 4 60 10 10 60 4 54 ship 0")
    with pytest.raises(InputError, match="other images or labels"):
        train(labels.parent, tmp_path / "run", resume=True)


def test_queries_follow_the_objects_up_to_a_limit():
    queries = [choices([20] * n, images=2).model_options["queries"] for n in (3, 50, 3000)]
    assert queries == [100, 200, 300]


def test_options_win_over_the_choices():
    settings = choices([20], size=300, queries=7, epochs=3)
    assert (settings.recipe.size, settings.tile, settings.model_options["queries"]) == (300, 600, 7)
    assert (settings.recipe.epochs, settings.recipe.steps, settings.recipe.repeats) == (3, None, 1)
    assert choices([20], tile=0).recipe.crop == 0
    assert choices([20], model="orsso-detr").recipe.size == 640


def test_a_detr_learns_on_crops_only_if_its_boxes_hold_at_another_input_size():
    for options in ({"relative_boxes": False}, {"model": "orsso-detr", "crop": 256}):
        with pytest.raises(InputError, match="give --relative-boxes, or --crop 0"):
            choices([20], **options)
        assert choices([20], **options | {"relative_boxes": True}).recipe.crop == 256
        assert choices([20], **options | {"crop": 0}).recipe.crop == 0
    assert choices([20], model="yolov5s", crop=256).recipe.crop == 256


def test_one_image_and_thousands_both_get_a_run_of_sensible_length():
    for images in (1, 3000):
        assert 2000 <= choices([20] * 5, images=images).recipe.steps <= 12_000


def test_crops_show_objects_at_the_size_of_the_whole_input(coco):
    recipe = replace(AERIAL_RECIPES["default"], size=192, crop=128)
    batches = Batches(read_dataset(coco).samples, recipe, 0, scale=Scale(96))
    images, objects = zip(*batches.of_epoch(0), strict=True)
    assert images[0].shape[2:] == (128, 128)
    longer = Objects.join(own for batch in objects for own in batch).sizes().amax(dim=1)
    assert 0.76 * 48 < longer.median() < longer.max() < 1.35 * 48


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_rotated_boxes_follow_their_pixels(augmentation):
    ships, ious = moored(100, 80, 2, 40, 14, 30, gap=8), []
    image = painted(ships, 160, 200)
    for _ in range(10):
        turned, objects = AUGMENTATIONS[augmentation](
            *rotated(image, ships), 256, lambda: rotated(image, ships)
        )
        white = turned.float().mean(dim=0) > 135
        labelled = painted(objects, 256, 256)[0] == 255 if len(objects.labels) else white
        ious.append((white & labelled).sum() / (white | labelled).sum())
    assert torch.stack(ious).nanmedian() > 0.75


@pytest.mark.parametrize("most", [5, 100])
def test_a_thinned_crowd_shows_just_what_it_labels(most):
    corners = torch.cartesian_prod(*[torch.arange(0.0, 320, 10)] * 2)
    crowd = Objects(torch.cat([corners, corners + 6], 1), torch.zeros(1024).long()).oriented()
    image = painted(crowd, 320, 320)
    for _ in range(5):
        shown, objects = thinned(image, crowd.upright(), most)
        assert 1 <= len(objects.labels) <= most
        assert_close(shown, painted(objects.oriented(), 320, 320))


def test_a_crowd_raises_neither_the_queries_nor_a_steps_objects_past_a_limit(coco):
    model, sample = build_model("orsso-detr-nano"), read_dataset(coco).samples[0]
    corners, zeros = 60 * torch.rand(3000, 2), torch.zeros(3000)
    crowd = {"boxes": torch.cat([corners, corners + 2], 1), "labels": zeros.long()}
    sample = replace(sample, **crowd, ignore=zeros.bool())
    model.adapt_to([sample.objects])
    recipe = replace(AERIAL_RECIPES["default"], size=64, crop=0)
    batches = Batches([sample], recipe, 0, most_objects=model.most_objects)
    counts = [len(own.labels) for _, objects in batches.of_epoch(0) for own in objects]
    assert (model.config.queries, len(counts)) == (300, 10)
    assert 200 < max(counts) <= 300


def test_an_oriented_run_starts_from_upright_weights_and_resumes(tmp_path):
    write_scenes(data := tmp_path / "data", {"train": 4, "test": 1}, size=96)
    quick = {"device": "cpu", "steps": 2, "crop": 64}
    upright = train(data, tmp_path / "upright", model="aerial-detr-light", init="none", **quick)
    oriented = train(data, tmp_path / "oriented", init=upright, oriented=True, lr=1e-9, **quick)
    (before, _), (after, card) = read_weights(upright), read_weights(oriented)
    kept = "decoder.looks.0.layers.0.weight"
    assert_close(after[kept], before[kept])
    assert (card.model, card.config["oriented"]) == ("aerial-detr-light", True)

    detector = Detector.load(train(data, tmp_path / "oriented", resume=True, steps=3))
    found = detector.predict(torch.zeros(3, 40, 70, dtype=torch.uint8) + 99, 0)
    assert found.corners.shape == (len(found.scores), 4, 2)
    assert len(found.scores) > 10


def test_the_yolos_say_that_they_are_upright(coco):
    with pytest.raises(InputError, match="yolov5s finds only upright boxes"):
        train(coco, **TINY | {"model": "yolov5s", "oriented": True})
