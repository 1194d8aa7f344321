"""The splits that we make, and those that we are given."""

import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from rasterio.transform import Affine
from scipy.ndimage import gaussian_filter

from rsdet_reference import InputError, read_dataset
from rsdet_reference.data.splits.image_groups import image_groups
from tests.reference.datasets import (
    ROWS,
    coco_document,
    write_json,
    write_labelled,
    write_noise,
    write_text,
)
from tests.reference.rasters import UTM, write_raster


def sides(data):
    return {s.path.stem: split for split in ("train", "val", "test") for s in data.split(split)}


def test_adding_images_or_moving_the_folder_moves_none_between_splits(tmp_path):
    write_noise(tmp_path / "data", range(300))
    before = sides(read_dataset(tmp_path / "data", holdout=True))
    shares = [[*before.values()].count(split) / 300 for split in ("train", "val", "test")]
    assert shares == pytest.approx([0.72, 0.08, 0.2], abs=0.05)
    moved = write_noise((tmp_path / "data").rename(tmp_path / "moved"), range(300, 330))
    for name in [f"{n}.{suffix}" for n in range(20) for suffix in ("png", "xml")]:
        shutil.copy(moved / name, moved / f"(copy) {name}")
    assert before.items() <= sides(read_dataset(moved, holdout=True)).items()


def test_a_tiny_dataset_has_a_test_image_and_trains_every_class(tmp_path):
    for first in range(0, 60, 4):
        write_noise(folder := tmp_path / str(first), range(first, first + 4))
        assert {*sides(read_dataset(folder)).values()} == {"train", "test"}
        for file in folder.glob("*.xml"):
            file.write_text(file.read_text().replace("ship", file.stem))
        assert {*sides(read_dataset(folder)).values()} == {"train"}


@pytest.mark.parametrize(
    "name",
    [
        "photo_{0}_jpg.rf.{1}f00d{0}",
        "P{0:04}__1024__{1}24___0",
        "scene_{0}_0_{1}12_512_1{1}24",
        "scene_{0}_{1}12_256",
        "scene{0}_r{1}_c2",
        "scene_{0}_tile_{1}",
        "site_{0}_{1}",
        "{0}_aug{1}",
        "P{0:04}_{1:04}",
        "scene{0}_{1}00x0",
        "scene{0}_(0,{1}12)",
        "aug{1}_photo{0}",
    ],
)
def test_siblings_and_tiles_of_one_scene_stay_on_one_side(tmp_path, name):
    write_noise(tmp_path, [name.format(scene, part) for scene in range(30) for part in range(3)])
    found = sides(read_dataset(tmp_path, holdout=True))
    assert {*found.values()} == {"train", "val", "test"}
    assert all(len({found[name.format(n, part)] for part in range(3)}) == 1 for n in range(30))


@pytest.mark.parametrize("name", ["IMG_2023_{:04}", "ship_chip_{:04}", "2023-05-01_{:03}", "a_{}"])
def test_a_running_number_makes_no_scene(tmp_path, name):
    found = sides(read_dataset(write_noise(tmp_path, map(name.format, range(60)))))
    assert 5 < [*found.values()].count("test") < 30


@pytest.mark.parametrize(
    ("name", "stride"),
    [
        ("ortho_{}_{}", 24),
        ("ortho_{}_{}", 32),
        ("{}-{}", 20),
        ("13100{}_8700{}_rgb", 24),
        ("r{}_c{}", 40),
    ],
)
def test_tiles_that_are_named_by_row_and_column_stay_together(tmp_path, name, stride):
    for seed, folder in enumerate(["a", "b"]):
        ground = gaussian_filter(np.random.default_rng(seed).normal(128, 200, (200, 200)), 2)
        for row, column in np.ndindex(4, 4):
            stem = name.format(row, column).replace("ortho", f"ortho{folder}")
            tile = ground[row * stride :, column * stride :][:32, :32].clip(0, 255).astype("u1")
            Image.fromarray(tile).save(write_noise(tmp_path / folder, [stem]) / f"{stem}.png")
    groups = image_groups(read_dataset(tmp_path).samples)
    assert [len(group) for _, group in groups] == [16, 16]


def test_a_grid_of_offsets_is_one_scene_however_much_of_the_dataset_it_is(tmp_path):
    grid = [f"{x}_{y}" for x in (0, 400, 800) for y in (0, 400)]
    data = read_dataset(write_noise(tmp_path / "north", grid))
    assert ({s.split for s in data.samples}, data.notes[0][:12]) == ({"train"}, "Made no test")
    write_noise(
        tmp_path / "south", [f"{name}0" for name in grid[1::2]] + ["0_8000", "400_8000", "800_8000"]
    )
    kin = image_groups(read_dataset(tmp_path).samples)
    assert {name: len(family) for name, family in kin} == {"north/": 6, "south/": 6}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("split.csv", "image,split\n0.png,train\n1.png,test"),
        ("splits.json", '{"train": ["0", "1"]}'),
    ],
)
def test_a_split_in_a_form_that_we_do_not_read_is_not_reshuffled(tmp_path, name, text):
    write_text(write_noise(tmp_path, range(3)) / name, text)
    with pytest.raises(InputError, match=f"{name} seems to hold a split"):
        read_dataset(tmp_path)


def test_a_val_split_that_repeats_the_training_images_is_none(tmp_path):
    for number, split in enumerate("ab"):
        write_labelled(tmp_path, "yolo", f"{split}/images", f"{split}/labels", [number])
    write_text(tmp_path / "data.yaml", "train: a/images\nval: a/images\ntest: b/images\nnc: 1")
    assert sides(read_dataset(tmp_path)) == {"0": "train", "1": "test"}


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_copies_stay_on_one_side_whatever_their_metadata(tmp_path, suffix):
    write_noise(tmp_path, range(30), suffix)
    for n in range(30):
        shutil.copy(tmp_path / f"{n}.xml", tmp_path / f"{n + 100}.xml")
        annotate(shutil.copy(tmp_path / f"{n}.{suffix}", tmp_path / f"{n + 100}.{suffix}"))
    found = sides(read_dataset(tmp_path))
    assert [found[str(n)] for n in range(30)] == [found[str(n + 100)] for n in range(30)]


def annotate(path):
    """Change an image's metadata alone."""
    if path.suffix == ".jpg":
        path.write_bytes(b"\xff\xd8\xff\xfe\0\6note" + path.read_bytes()[2:])
    else:
        (about := PngImagePlugin.PngInfo()).add_text("Author", "a surveyor")
        Image.open(path).copy().save(path, pnginfo=about)


def test_small_sites_of_rasters_that_overlap_stay_whole(tmp_path):
    random = np.random.default_rng(0)
    for name, (right, down) in {
        f"{c}{n}": (50 * n, 30 * (c == "b")) for n in range(30) for c in "ab"
    }.items():
        grid = UTM["transform"] @ Affine.translation(right, down)
        write_raster(
            tmp_path / f"{name}.tif",
            random.integers(256, size=(3, 40, 40), dtype="uint8"),
            transform=grid,
        )
        write_text(tmp_path / f"{name}.xml", ROWS["voc"](1, 1, 9, 9))
    found = sides(read_dataset(tmp_path))
    assert {*found.values()} == {"train", "test"}
    assert all(found[f"a{n}"] == found[f"b{n}"] for n in range(30))


def test_a_given_test_stays_whole_and_its_copies_leave_training(tmp_path):
    write_labelled(tmp_path, "voc", "train", "train", [1, 2])
    write_labelled(tmp_path, "voc", "test", "test", [2, 3])
    write_noise(tmp_path / "train", ["a_jpg.rf.1f", "b_jpg.rf.2f"])
    write_noise(tmp_path / "test", ["a_jpg.rf.3f"])
    data = read_dataset(tmp_path)
    assert [sample.path.stem for sample in data.split("train")] == ["1", "b_jpg.rf.2f"]
    assert len(data.split("test")) == 3
    assert data.problems[0].names == ["train/2.png", "train/a_jpg.rf.1f.png"]


def test_ssdds_test_stays_whole(real_data):
    data = read_dataset(real_data / "ssdd")
    trained = {sample.path.read_bytes() for sample in data.split("train")}
    assert (len(data.split("train")), len(data.split("test"))) == (916, 232)
    assert not any(sample.path.read_bytes() in trained for sample in data.split("test"))


@pytest.mark.parametrize(
    "folders",
    [
        ("TrainData", "valset", "test/train"),
        ("traindata", "valdata", "testdata"),
        ("training_images", "validation", "holdout"),
        ("rest", "val2020", "held-out"),
        ("训练集", "验证集", "训练集/holdout"),
    ],
)
def test_how_people_name_their_folders(tmp_path, folders):
    for number, folder in enumerate(folders):
        write_noise(tmp_path / folder, [number])
    assert sides(read_dataset(tmp_path)) == {"0": "train", "1": "val", "2": "test"}


@pytest.mark.parametrize("format", [*ROWS, "coco"])
@pytest.mark.parametrize(
    ("names", "row"),
    [
        (("train_list.txt", "holdout_list.txt"), "images/{}.png"),
        (("splits/trainlist.txt", "splits/testlist.txt"), "C:\\set\\{}.PNG 1"),
        (("ships_train.txt", "ships_test.txt"), "{}"),
        (("train.csv", "test.csv"), "7,{}.png,ship"),
    ],
)
def test_lists_are_followed_in_every_format(tmp_path, format, names, row):
    if format == "coco":
        write_json(tmp_path / "labels.json", coco_document(tmp_path / "images", range(4)))
    else:
        write_labelled(tmp_path, format, "images", "labels", range(4))
    for name, numbers in zip(names, ([1, 3], [0, 2, 9]), strict=True):
        header = "file,class\n" * name.endswith(".csv")
        write_text(tmp_path / name, header + "\n".join(map(row.format, numbers)))
    data = read_dataset(tmp_path)
    assert sides(data) == {"1": "train", "3": "train", "0": "test", "2": "test"}
    assert data.missing == {"test": 1}


def test_a_split_that_is_unclear_is_asked_for_and_can_be_named(tmp_path):
    for number, folder in enumerate(["train", "test", "blind"]):
        write_noise(tmp_path / folder, [number])
    with pytest.raises(InputError, match=r"lie in no split, such as blind.2\.png.*--splits"):
        read_dataset(tmp_path)
    write_text(tmp_path / "lists/fold1.txt", "1")
    data = read_dataset(tmp_path, splits={"train": "train", "val": "fold1", "test": "blind"})
    assert sides(data) == {"0": "train", "1": "val", "2": "test"}
    assert not read_dataset(tmp_path, splits="none").own_split
    with pytest.raises(InputError, match="no list of images or folder called 'fold2'"):
        read_dataset(tmp_path, splits=["test=fold2"])


def test_several_lists_for_one_split_are_asked_about(tmp_path):
    write_noise(tmp_path, range(3))
    for name in ("train_fold1.txt", "train_fold2.txt", "training_log.txt"):
        write_text(tmp_path / name, "0\n1" if "fold" in name else "epoch 1\nloss 3")
    with pytest.raises(InputError, match=r"fold1\.txt and train_fold2\.txt both list train"):
        read_dataset(tmp_path)
