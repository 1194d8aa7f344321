import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rsdet_reference import InputError, read_dataset
from rsdet_reference.boxes import Objects
from rsdet_reference.data.loading.augment import AUGMENTATIONS
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.data.loading.cache import ImageCache
from rsdet_reference.imagery import Bands, Window
from rsdet_reference.models.detr.config import RECIPES
from tests.reference.datasets import write_coco

RECIPE = replace(RECIPES["default"], size=192)


def images_of(batches, epoch):
    return torch.cat([images for images, _ in batches.of_epoch(epoch)])


@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_boxes_follow_their_patches(coco, augmentation):
    batches = Batches(read_dataset(coco).samples, replace(RECIPE, augmentation=augmentation), 0)
    checked = 0
    for epoch in range(4):
        for images, objects in batches.of_epoch(epoch):
            assert images.shape[1:] == (3, 192, 192)
            for image, boxes in zip(images, (own.boxes for own in objects), strict=True):
                grey = image.float().mean(dim=0)
                assert ((boxes >= 0) & (boxes <= 192.001)).all()
                for x1, y1, x2, y2 in boxes.round().int().tolist():
                    assert (grey[y1:y2, x1:x2] > 128).float().mean() > 0.7
                    checked += 1
    assert checked > 40


def test_aerial_boxes_are_tight_and_come_in_all_eight_turns():
    image = torch.zeros(3, 100, 100, dtype=torch.uint8)
    image[:, 27:33, 36:48] = 255
    objects = Objects(torch.tensor([[36.0, 27, 48, 33]]), torch.tensor([0]))
    turns = set()
    for _ in range(150):
        turned, shown = AUGMENTATIONS["aerial"](image, objects, 200, None)
        boxes = shown.boxes
        ys, xs = (turned[0] > 100).nonzero().T
        extent = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
        assert (boxes[0] - extent).abs().max() <= 1
        x1, y1, x2, y2 = boxes[0].tolist()
        turns.add((x1 + x2 > 200, y1 + y2 > 200, x2 - x1 > y2 - y1))
    assert len(turns) == 8


def test_a_collage_shows_an_object_of_each_image_at_about_its_scale():
    def plain(label, side=10):
        image = torch.zeros(3, 100, 100, dtype=torch.uint8)
        return image, Objects(torch.tensor([[5.0, 20, 5 + side, 20 + side]]), torch.tensor([label]))

    for _ in range(20):
        _, shown = AUGMENTATIONS["collage"](*plain(0), 200, map(plain, [1, 2, 3]).__next__)
        assert sorted(shown.labels.tolist()) == [0, 1, 2, 3]
        assert ((shown.sizes() - 21).abs() < 7).all()
    assert AUGMENTATIONS["collage"](*plain(0, side=70), 200, None)[1].labels.tolist() == [0]


def test_a_mosaic_holds_four_images_in_their_proportions():
    def plain(label):
        image = torch.zeros(3, 100, 100, dtype=torch.uint8)
        return image, Objects(torch.tensor([[45.0, 45, 55, 55]]), torch.tensor([label]))

    seen, sides = set(), []
    for _ in range(60):
        others = map(plain, [1, 2, 3])
        _, shown = AUGMENTATIONS["mosaic"](*plain(0), 200, others.__next__)
        seen.add(len(shown.labels.unique()))
        sides.append(shown.sizes())
    sides = torch.cat(sides)
    assert 4 in seen
    assert (sides[:, 0] / sides[:, 1]).median() == pytest.approx(1, abs=0.02)
    assert 26 < sides.max() < 30.5  # 1.5 times the 20 pixels of a letterboxed image


def test_an_epoch_depends_only_on_the_seed_and_its_number(coco):
    samples = read_dataset(coco).samples
    batches = Batches(samples, RECIPE, 0)
    first, second = images_of(batches, 0), images_of(batches, 1)
    assert len(first) == len(samples)
    assert not torch.equal(first, second)
    assert torch.equal(images_of(Batches(samples, RECIPE, 2), 1), second)
    assert not torch.equal(images_of(Batches(samples, replace(RECIPE, seed=1), 0), 1), second)


def test_the_papers_sizes_vary_from_batch_to_batch(coco):
    batches = Batches(read_dataset(coco).samples, replace(RECIPES["paper"], batch=1), 0)
    sizes = {images.shape[-1] for images, _ in batches.of_epoch(0)}
    assert len(sizes) > 3
    assert sizes <= set(range(480, 801, 32))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_corrupt_image_is_named_without_a_traceback(nwpu, workers):
    (nwpu / "positive image set/003.jpg").write_text("no picture")
    with pytest.raises(InputError, match=r"^cannot read the image .*003\.jpg"):
        images_of(Batches(read_dataset(nwpu).samples, RECIPE, workers), 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only forked workers share memory")
def test_workers_decode_a_scene_once_between_them(tmp_path, monkeypatch):
    def counted(*arguments):
        with (tmp_path / "log").open("a") as log:
            log.write("x")
        return read(*arguments)

    samples, read = read_dataset(write_coco(tmp_path, train=[0])).samples, Bands.read
    monkeypatch.setattr(Bands, "read", counted)
    assert len(images_of(Batches(samples, replace(RECIPE, repeats=12, batch=1), 2), 0)) == 12
    assert (tmp_path / "log").read_text() == "x"


@given(st.lists(st.integers(0, 5), min_size=20, max_size=40))
def test_the_cache_never_gives_another_images_pixels(indices):
    images = [torch.randint(255, (1, 2 + n, 7 - n), dtype=torch.uint8) for n in range(6)]
    cache = ImageCache(6, 50, "uint8")
    for index in indices:
        for decode in (images[index].clone, None):  # the second time it must be there
            assert cache.read(index, Window(1, 0, 1, 2), decode).equal(images[index][:, :2, 1:2])
