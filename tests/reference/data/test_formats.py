"""Every format, in the layouts that it is distributed in. Each image has its own patch."""

import json
import unicodedata

import pytest
import torch
from PIL import Image, ImageFile

from rsdet_reference import InputError, read_dataset
from rsdet_reference.imagery import load_image
from tests.reference.datasets import ROWS, patch_of, write_labelled, write_text, write_yolo

LAYOUTS = [
    ("voc", "JPEGImages", "Annotations"),
    ("voc", ".", "."),
    ("voc", "aircraft/JPEGImages", "aircraft/Annotation/xml"),
    ("voc", "JPEGImages-trainval", "Annotations/Horizontal Bounding Boxes"),
    ("dota", "images", "labelTxt"),
    ("dota", "train/images/part1/images", "train/labelTxt-v1.0/labelTxt"),
    ("visdrone", "VisDrone2019-DET-train/images", "VisDrone2019-DET-train/annotations"),
    ("yolo", "Train/images", "Train/labels"),
    ("yolo", "images/train", "labels/train"),
]


def assert_boxes_lie_on_their_patches(data):
    for sample in data.samples:
        ys, xs = (load_image(sample.path)[0] > 128).nonzero().T
        patch = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).float()
        torch.testing.assert_close(sample.boxes, patch[None], atol=1e-3, rtol=0)


def counts(data):
    labels = torch.cat([sample.labels for sample in data.samples])
    return dict(zip(data.class_names, labels.bincount().tolist(), strict=True))


@pytest.mark.parametrize(
    ("folder", "images", "boxes"),
    [
        ("rsod-sample", 38, 572),
        ("dota", 2, 600),
        ("dior", 5, 182),
        ("roboflow-yolo", 85, 90),
        ("ssdd", 1160, 2587),
        ("aerial-airport", 810, 11731),
    ],
)
def test_real_datasets(real_data, folder, images, boxes):
    data = read_dataset(real_data / folder)
    assert (len(data.samples), sum(counts(data).values())) == (images, boxes)


def test_details_of_real_datasets(real_data):
    assert counts(read_dataset(real_data / "rsod-sample")) == {"aircraft": 434, "oiltank": 138}
    assert sum(len(s.difficult) for s in read_dataset(real_data / "dota").samples) == 6
    assert "00001.xml" in read_dataset(real_data / "dior").notes[0]
    ships = read_dataset(real_data / "roboflow-yolo/data.yaml")
    assert [len(ships.split(split)) for split in ("train", "val", "test")] == [72, 6, 7]
    for path in ("geotiff", "geotiff/OSBS_029.tif"):
        assert counts(read_dataset(real_data / path)) == {"Tree": 61}


@pytest.mark.parametrize(("format", "images", "labels"), LAYOUTS)
def test_layouts_pair_by_name(tmp_path, format, images, labels):
    files = write_labelled(tmp_path, format, images, labels, range(6))
    (tmp_path / images / "2.png").unlink()
    files[4].unlink()
    data = read_dataset(tmp_path)
    assert data.format == format
    notes = "\n".join(data.notes)
    assert "4.png" in notes
    assert files[2].name in notes
    if format == "yolo":  # the one format in which no file means no objects
        assert data.samples.pop(3).boxes.shape == (0, 4)
    assert [sample.path.stem for sample in data.samples] == ["0", "1", "3", "5"]
    assert_boxes_lie_on_their_patches(data)


@pytest.mark.parametrize("format", ["voc", "dota", "visdrone"])
@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_splits_that_reuse_names_never_share_an_image(tmp_path, format, layout):
    for offset, split in enumerate(["train", "valid", "test"]):
        folders = (layout.format(split=split, kind=kind) for kind in ("images", "labels"))
        write_labelled(tmp_path, format, *folders, range(3), offset=3 * offset)
    (tmp_path / layout.format(split="test", kind="images") / "1.png").unlink()
    data = read_dataset(tmp_path)
    assert [len(data.split(split)) for split in ("train", "val", "test")] == [3, 3, 2]
    assert_boxes_lie_on_their_patches(data)


@pytest.mark.parametrize("format", ROWS)
@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", " \r\n\r\n"),
        lambda text: text.replace("\n", "\r").rstrip(),
        lambda text: text.replace(" ", " \t ").replace(",", " , ").replace(">", "> "),
    ],
)
def test_files_as_people_save_them(tmp_path, format, change):
    (file,) = write_labelled(tmp_path, format, "images", "labels", [0])
    file.rename(file := file.with_name(f"ÅKER 港{file.suffix.upper()}"))
    file.write_bytes(change(file.read_text()).encode())
    image = tmp_path / "images/0.png"
    image.rename(image.with_name(unicodedata.normalize("NFD", "åker 港.PNG")))
    data = read_dataset(tmp_path)
    assert (len(data.samples), data.notes) == (1, [])
    assert_boxes_lie_on_their_patches(data)


@pytest.mark.parametrize(
    ("format", "line"),
    [
        ("dota", "1 2 3 4 5 6 7 ship 0"),
        ("dota", "1 2 3 4 5 6 7 nan ship 0"),
        ("visdrone", "1,2,3,4,1,12,0,0"),
        ("visdrone", "1,2,3,4"),
        ("yolo", "0 0,5 0,5 0,1 0,1"),
        ("yolo", "1 0.5 0.5 0.1 0.1"),
        ("yolo", "0 48 32 10 10"),
        ("yolo", "0 0.5 0.5 0.1 0.1 0.9"),
        ("voc", "<object><name>a</name><bndbox><xmin>1</xmin></bndbox></object>"),
        ("voc", "<object><name>a</nam></object>"),
    ],
)
def test_a_bad_line_is_named(tmp_path, format, line):
    file = write_labelled(tmp_path, format, "images", "labels", range(2))[1]
    first, *others = file.read_text().splitlines()
    file.write_text("\n".join([first, line, *others]))
    with pytest.raises(InputError, match=rf"{file.name}.*line 2"):
        read_dataset(tmp_path)


def voc_object(name, shape, more=""):
    tag, points = shape
    inside = "".join(f"<{key}>{value}</{key}>" for key, value in points.items())
    return f"<object><name>{name}</name>{more}<{tag}>{inside}</{tag}></object>"


def test_the_oddities_of_voc(tmp_path):
    (file,) = write_labelled(tmp_path, "voc", ".", ".", [0])
    box = "bndbox", {"xmin": -5, "ymin": 2.5, "ymax": 70, "xmax": 30}
    corners = {"x_left_top": 5, "y_left_top": 1, "x_right_top": 9, "y_right_top": 4}
    part = voc_object("wheel", box).replace("object", "part")
    objects = [
        voc_object(" ship ", box, f"<difficult>1</difficult>{part}"),
        voc_object("Ship", ("robndbox", corners | {"x_left_bottom": 2, "y_left_bottom": 8})),
        voc_object("ship", ("bndbox", {"xmin": 100, "ymin": 1, "xmax": 120, "ymax": 9})),
    ]
    file.write_text(
        "<annotation><filename>old.jpg</filename><owner><name>WH</name></owner>"
        f"<size><width>800</width><height>800</height></size>{''.join(objects)}</annotation>"
    )
    write_text(tmp_path / "0.png.aux.xml", "<PAMDataset/>")
    data = read_dataset(tmp_path, label_size="real")
    assert data.class_names == ["ship"]
    assert data.samples[0].boxes.tolist() == [[0, 2.5, 30, 64], [2, 1, 9, 8]]
    assert (data.samples[0].ignore.tolist(), data.samples[0].difficult) == ([True, False], [0])
    assert [note.split()[0] for note in data.notes] == ["Used", "Clipped", "Left"]


def test_image_sets_give_the_split(tmp_path):
    write_labelled(tmp_path, "voc", "VOC2012/JPEGImages", "VOC2012/Annotations", range(5))
    write_labelled(tmp_path, "voc", "VOC2012/SegmentationClass", "VOC2012/Annotations", range(5))
    for name, text in {"trainval": "0\n1\n2\n", "val": "2\r\n", "test": "3"}.items():
        write_text(tmp_path / f"VOC2012/ImageSets/Main/{name}.txt", text)
    data = read_dataset(tmp_path)
    assert [sample.split for sample in data.samples] == ["train", "train", "val", "test"]
    assert "4.png" in data.notes[0]


def test_visdrone_ignores_regions_for_every_class(tmp_path):
    (file,) = write_labelled(tmp_path, "visdrone", "images", "annotations", [0])
    file.write_text("1,1,9,9,1,4,0,0,\n2,2,9,9,0,0,0,0\n3,3,9,9,1,11,0,0\n4,4,9,9,0,10,0,0\n")
    data = read_dataset(tmp_path)
    (sample,) = data.samples
    assert [data.class_names[label] for label in sample.objects.labels] == ["car"]
    assert sample.crowds(10).labels.bincount().tolist() == [2] * 9 + [3]


@pytest.mark.parametrize(
    "settings",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [no]",
        "path: /content/set\ntrain: [train/images]\nval: C:\\set\\valid\\images\nnames:\n  0: no",
        "train: train.txt\nval: valid\nnames: ['no']",
    ],
)
def test_paths_in_a_data_yaml(tmp_path, settings):
    write_labelled(tmp_path, "yolo", "Train/images", "Train/labels", range(2))
    file, _ = write_labelled(tmp_path, "yolo", "valid/images", "valid/labels", range(2), offset=2)
    x1, y1, x2, y2 = (value / side for value, side in zip(patch_of(2), [96, 64] * 2, strict=True))
    file.write_text(f"0 {x1} {y1} {x2} {y1} {(x1 + x2) / 2} {y2}")
    write_text(tmp_path / "train.txt", "./train/images/0.png\n/gone/set/Train/images/1.png\n")
    data = read_dataset(write_text(tmp_path / "data.yaml", settings))
    assert data.class_names == ["no"]
    assert [sample.split for sample in data.samples] == ["train", "train", "val", "val"]
    assert_boxes_lie_on_their_patches(data)


def test_one_folder_for_all_splits_is_no_split(tmp_path):
    data = read_dataset(write_yolo(tmp_path))
    assert (data.own_split, len(data.samples), bool(data.split("test"))) == (False, 8, True)


def test_labels_are_in_the_upright_frame(tmp_path):
    write_labelled(tmp_path, "yolo", "images", "labels", [3])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(path := tmp_path / "images/3.png").rotate(90, expand=True).save(path, exif=exif)
    assert_boxes_lie_on_their_patches(read_dataset(tmp_path))


def test_a_doubt_is_settled_by_the_format(tmp_path):
    write_labelled(tmp_path, "voc", "images", "xml", range(2))
    write_labelled(tmp_path, "dota", "images", "labelTxt", range(3))
    with pytest.raises(InputError, match="voc and dota labels; choose with --format"):
        read_dataset(tmp_path)
    assert [len(read_dataset(tmp_path, format=f).samples) for f in ("dior", "dota")] == [2, 3]
    Image.new("RGB", (8, 8)).save(tmp_path / "images/1.jpg")
    with pytest.raises(InputError, match=r"1\.xml could belong to .*1\.jpg or to .*1\.png"):
        read_dataset(tmp_path, format="voc")


@pytest.mark.parametrize("format", ROWS)
def test_reading_decodes_no_pixels_and_changes_no_file(tmp_path, format, monkeypatch):
    write_labelled(tmp_path, format, "images", "labels", range(3))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    assert [sample.shape for sample in read_dataset(tmp_path).samples] == [(64, 96)] * 3
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_brackets_in_text_are_no_nesting(tmp_path):
    write_labelled(tmp_path, "voc", ".", ".", [0])
    name = '\\"' + "[{" * 200 + "\\"
    document = {"images": [{"id": 0, "file_name": "C:\\old\\0.JPG"}], "annotations": []}
    document["categories"] = [{"id": 1, "name": name}]
    data = read_dataset(write_text(tmp_path / "a.json", json.dumps(document)))
    assert (data.class_names, data.samples[0].path.name) == ([name], "0.png")


def splits_of(data):
    return {data.name_of(sample): sample.split for sample in data.samples}


def test_labels_without_their_images_take_no_neighbours(tmp_path):
    for offset, site in enumerate("ab"):
        write_labelled(tmp_path, "voc", f"{site}/images", f"{site}/xml", [0], offset=offset)
    (tmp_path / "a/images/0.png").unlink()
    assert_boxes_lie_on_their_patches(read_dataset(tmp_path))


def test_lists_at_the_top_and_a_name_in_two(tmp_path):
    files = write_labelled(tmp_path, "voc", "images", "xml", range(3))
    files[0].write_text('\n <?xml version="1.0"?>' + files[0].read_text())
    write_text(tmp_path / "train.txt", "images/0.png xml/0.xml\nimages/1.png xml/1.xml")
    write_text(tmp_path / "valid.txt", "1.png\n2")
    data = read_dataset(tmp_path)
    assert [*splits_of(data).values()] == ["train", "val", "val"]
    assert data.problems[0].names == ["images/1.png"]


def test_links_to_one_folder_to_a_parent_and_to_nothing(tmp_path):
    for number, split in enumerate(["train", "test"]):
        write_labelled(tmp_path, "dota", "all", f"data/{split}/labelTxt", [number, number + 2])
        (tmp_path / f"data/{split}/images").symlink_to(tmp_path / "all")
    (tmp_path / "data/train/up").symlink_to(tmp_path / "data")
    (tmp_path / "all/2.png").unlink()
    (tmp_path / "all/2.png").symlink_to(tmp_path / "gone")
    data = read_dataset(tmp_path / "data")
    assert [len(data.split(split)) for split in ("train", "test")] == [2, 2]
    assert "can't be opened (1): train/images/2.png" in data.notes[-1]
