"""Label files that could be misread in silence give the right boxes, or stop with the cause."""

import math
import shutil

import pytest
import torch
from PIL import Image
from torchvision.ops import box_convert

from rsdet_reference import InputError, read_dataset
from tests.reference.data.test_formats import assert_boxes_lie_on_their_patches, voc_object
from tests.reference.datasets import (
    ROWS,
    coco_document,
    patch_of,
    write_image,
    write_json,
    write_labelled,
    write_text,
)

BOX = "bndbox", {"xmin": 28, "ymin": 27, "xmax": 68, "ymax": 37}


def read_voc(folder, inside, encoding="utf-8", **options):
    write_image(folder / "a.png")
    text = f'<?xml version="1.0" encoding="{encoding}"?><annotation>{inside}</annotation>'
    (folder / "a.xml").write_bytes(text.encode(encoding))
    return read_dataset(folder, **options)


@pytest.mark.parametrize("degrees", [0, 30, 90, 200])
@pytest.mark.parametrize("tool", ["cvat coco", "cvat voc", "rolabelimg"])
def test_a_rotated_box_becomes_its_hull(tmp_path, tool, degrees):
    if tool == "cvat coco":
        document = coco_document(tmp_path, [0])
        document["annotations"][0] |= {
            "bbox": [28, 27, 40, 10],
            "attributes": {"rotation": degrees},
        }
        data = read_dataset(write_json(tmp_path / "a.json", document))
    elif tool == "cvat voc":
        angle = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
        data = read_voc(tmp_path, voc_object("a", BOX, f"<attributes>{angle}</attributes>"))
    else:
        box = {"cx": 48, "cy": 32, "w": 40, "h": 10, "angle": math.radians(degrees)}
        data = read_voc(tmp_path, voc_object("a", ("robndbox", box)))
    turn = torch.polar(torch.tensor(1.0), torch.tensor(math.radians(degrees)))
    corners = torch.view_as_real(torch.tensor([20 + 5j, 20 - 5j]) * turn).abs().amax(dim=0)
    hull = box_convert(torch.tensor([[48, 32, *2 * corners]]), "cxcywh", "xyxy")
    torch.testing.assert_close(data.samples[0].boxes, hull)


@pytest.mark.parametrize(
    "inside",
    [
        f"<objects>{voc_object('a', BOX)}</objects>",
        voc_object("a", BOX) + voc_object("A", BOX),
        "<objects><object><possibleresult><name>a</name></possibleresult><points>"
        "<point>28,27</point><point>68,27</point><point>68.0,37</point></points></object></objects>",
        "<!-- a note --><Object><Name>a</Name><polygon><pt><x>28</x><y>37</y></pt>"
        "<pt><x>68</x><y>27</y></pt></polygon></Object>",
    ],
    ids=["nested", "repeated", "fair1m", "points"],
)
def test_other_forms_of_xml(tmp_path, inside):
    assert read_voc(tmp_path, inside).samples[0].boxes.tolist() == [[28, 27, 68, 37]]


def test_a_box_outside_any_object_is_not_passed_over(tmp_path):
    with pytest.raises(InputError, match=r"a\.xml, line 1: this <bndbox> is in no <object>"):
        read_voc(tmp_path, voc_object("a", BOX).replace("object", "item"))


@pytest.mark.parametrize("encoding", ["GBK", "UTF-16", "Shift_JIS", "UTF-8"])
def test_xml_that_declares_its_encoding(tmp_path, encoding):
    assert read_voc(tmp_path, voc_object("港", BOX), encoding).class_names == ["港"]


def sized(width, height, *box):
    corners = dict(zip(["xmin", "ymin", "xmax", "ymax"], box, strict=True))
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return size + voc_object("a", ("bndbox", corners))


@pytest.mark.parametrize(
    ("inside", "label_size", "expected"),
    [
        (sized(192, 128, 20, 20, 180, 60), None, [10, 10, 90, 30]),
        (sized(48, 32, 10, 10, 90, 30), None, [10, 10, 90, 30]),
        (sized(0, 0, 10, 10, 90, 30), None, [10, 10, 90, 30]),
        (sized(192, 64, 20, 10, 60, 30), "stated", [10, 10, 30, 30]),
        (sized(192, 64, 20, 10, 60, 30), "real", [20, 10, 60, 30]),
    ],
)
def test_labels_for_another_size(tmp_path, inside, label_size, expected):
    data = read_voc(tmp_path, inside, label_size=label_size)
    assert data.samples[0].boxes.tolist() == [expected]


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        (
            sized(192, 128, 20, 20, 60, 60),
            "96 × 64 px, but its labels state 192 × 128.*--label-size",
        ),
        (sized(64, 96, 20, 20, 60, 90), "state 64 × 96"),
        (sized(96, 64, 0.2, 0.2, 0.6, 0.6), "as shares of the image"),
        (sized(96, 64, 404_000, 3_285_000, 404_010, 3_285_010), "map coordinates"),
    ],
)
def test_a_doubt_about_the_unit_stops(tmp_path, inside, message):
    with pytest.raises(InputError, match=message):
        read_voc(tmp_path, inside)


def test_a_few_boxes_outside_their_images_are_slips_and_many_are_not(tmp_path):
    files = write_labelled(tmp_path, "dota", "images", "labels", range(6))
    for file in files[:2]:
        file.write_text(ROWS["dota"](100, 10, 120, 30))
    assert [sample.path.stem for sample in read_dataset(tmp_path).samples] == [*"2345"]
    files[2].write_text(ROWS["dota"](50, 40, 150, 90))
    with pytest.raises(InputError, match=r"0\.png .* those of a larger image"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, label_size="real").samples) == 6


@pytest.mark.parametrize("corner", [(-95.5, 38.25), (16.4, 48.2)])
def test_a_few_files_in_degrees_are_left_out_and_counted_as_missing(tmp_path, corner):
    files = write_labelled(tmp_path, "voc", "test", "test", range(9))
    box = dict(
        zip(("xmin", "ymin", "xmax", "ymax"), [*corner, *(v + 4e-5 for v in corner)], strict=True)
    )
    files[7].write_text(f"<annotation>{voc_object('ship', ('bndbox', box))}</annotation>")
    data = read_dataset(tmp_path)
    assert (len(data.samples), data.missing) == (8, {"test": 1})
    assert data.notes[-1].endswith("another unit than pixels (1): test/7.png")


def test_dotas_difficulty_may_be_written_as_a_float(tmp_path):
    write_image(tmp_path / "a.png")
    rows = [ROWS["dota"](n, 9, n + 9, 20).replace(" 0\n", f" {n // 20}.0\n") for n in (5, 25)]
    write_text(tmp_path / "a.txt", "".join(rows))
    data = read_dataset(tmp_path)
    assert (data.class_names, data.samples[0].ignore.tolist()) == (["ship"], [False, True])


def test_rotated_boxes_that_cross_are_no_repeats(tmp_path):
    write_image(tmp_path / "a.png")
    rows = ["4 5 5 4 60 59 59 60", "59 4 60 5 5 60 4 59", "5 4 60 59 59 60 4 5"]
    write_text(tmp_path / "a.txt", "".join(f"{row} bridge 0\n" for row in rows))
    assert len(read_dataset(tmp_path).samples[0].boxes) == 2


def test_percent_is_not_taken_for_pixels(tmp_path):
    Image.new("RGB", (800, 600)).save(tmp_path / "a.png")
    write_text(
        tmp_path / "a.txt", "".join(ROWS["dota"](n, n, n + 7, n + 6) for n in range(0, 91, 9))
    )
    with pytest.raises(InputError, match="as percent would"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("format", ["dota", "visdrone", "yolo"])
def test_repeated_rows_count_once(tmp_path, format):
    (file,) = write_labelled(tmp_path, format, "images", "labels", [0])
    file.write_text(file.read_text() * 3)
    assert_boxes_lie_on_their_patches(read_dataset(tmp_path))


@pytest.mark.parametrize("extra", ["0.9 1", "0.9 0 1 1", "0.2 0.2 2 0.3 0.25 2"])
def test_yolo_rows_with_extra_columns_are_no_polygons(tmp_path, extra):
    for file in write_labelled(tmp_path, "yolo", "images", "labels", range(4)):
        file.write_text(f"{file.read_text().strip()} {extra}")
    with pytest.raises(InputError, match=r"\d\.txt.* with extra columns"):
        read_dataset(tmp_path)
    write_text(tmp_path / "data.yaml", "train: images\nnames: [a]\nkpt_shape: [2, 3]")
    assert_boxes_lie_on_their_patches(read_dataset(tmp_path))


def test_a_yolo_rectangle_that_begins_like_a_box_is_a_polygon(tmp_path):
    (file,) = write_labelled(tmp_path, "yolo", "images", "labels", [0])
    file.write_text("0 0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5")
    assert read_dataset(tmp_path).samples[0].boxes.tolist() == [[24, 16, 48, 32]]


@pytest.mark.parametrize(
    "settings",
    [
        "path: {0}\ntrain: train/images\nvalidation: val/images",
        "train: {0}/train/images\nval: {0}/val/images",
        "path: {0}\ntrain: train.txt\nval: val/images",
    ],
)
def test_a_copied_dataset_reads_its_own_files(tmp_path, settings):
    for number, split in enumerate(["train", "val"]):
        write_labelled(
            old := tmp_path / "old", "yolo", f"{split}/images", f"{split}/labels", [number]
        )
    write_text(old / "train.txt", str(old / "train/images/0.png"))
    write_text(old / "data.yaml", settings.format(old) + "\nnc: 2")
    new = shutil.copytree(old, tmp_path / "new")
    (elsewhere := tmp_path / "settings").mkdir()
    shutil.copy(old / "data.yaml", elsewhere)
    for top in (old, new):
        write_text(top / "cfg/data.yaml", (old / "data.yaml").read_text())
    ways = {new / "data.yaml": new, old / "data.yaml": old, elsewhere: old}
    for given, folder in (ways | {new / "cfg": new} if "path" in settings else ways).items():
        data = read_dataset(given)
        assert [(s.path.parents[2], s.split) for s in data.samples] == [
            (folder, "train"),
            (folder, "val"),
        ]
        assert data.class_names == ["0", "1"]


def test_labelimgs_classes_txt(tmp_path):
    for number, split in enumerate(["train", "test"]):
        write_image(tmp_path / split / f"{number}.png", patch_of(number))
        write_text(tmp_path / split / f"{number}.txt", ROWS["yolo"](*patch_of(number)))
        write_text(tmp_path / split / "classes.txt", "storage tank\n" + "ship\n" * number)
    Image.new("RGB", (9, 9)).save(tmp_path / "train/skipped.png")
    data = read_dataset(tmp_path)
    assert (data.class_names, len(data.split("train"))) == (["storage tank", "ship"], 1)
    assert_boxes_lie_on_their_patches(data)
    write_text(tmp_path / "train/classes.txt", "ship")
    with pytest.raises(InputError, match="number the classes differently"):
        read_dataset(tmp_path)
