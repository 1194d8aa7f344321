"""One rotated ship, as each format writes it."""

import json
import math

import pytest
import torch

from rsdet_reference import InputError, check_dataset, read_dataset
from rsdet_reference.boxes import Objects
from tests.reference.datasets import write_image, write_nwpu
from tests.reference.rotated import rectangle

SHIP = rectangle(48, 32, 40, 12, 30)
POINTS, FLAT = SHIP.tolist(), SHIP.flatten().tolist()
POINTED = [*SHIP[0].lerp(SHIP[1], 0.8).tolist(), *SHIP[1].lerp(SHIP[2], 0.5).tolist()]
POINTED += [*SHIP[3].lerp(SHIP[2], 0.8).tolist(), *FLAT[6:], *FLAT[:2]]
NUMBERED = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(POINTS, 1))
UPRIGHT = "<bndbox><xmin>30</xmin><ymin>20</ymin><xmax>66</xmax><ymax>44</ymax></bndbox>"
CVAT_BOX = '<box label="ship" xtl="28" ytl="26" xbr="68" ybr="38" rotation="30.0"/>'


def voc(shape):
    return {"a.xml": f"<annotation><object><name>ship</name>{shape}</object></annotation>"}


def coco(image="a.png", name="ship", **entry):
    document = {
        "images": [{"id": 1, "file_name": image}],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": 1, "category_id": 1, **entry}],
    }
    return {"annotations.json": json.dumps(document)}


def cvat(shapes, size='width="96" height="64"'):
    image = f'<image id="0" name="a.png" {size}>\n{shapes}</image>'
    return {"annotations.xml": f"<annotations><version>1.1</version>{image}</annotations>"}


def dota(corners):
    return {"a.txt": " ".join(map(str, corners)) + " ship 0"}


def read(folder, files):
    write_image(folder / "a.png")
    for name, text in files.items():
        (folder / name).write_text(text)
    return read_dataset(folder)


FORMATS = {
    "dota": dota(FLAT),
    "dota, crossed": dota(SHIP[[0, 2, 1, 3]].flatten().tolist()),
    "ssdd": voc(f"<rotated_bndbox>{NUMBERED}</rotated_bndbox>"),
    "dior-r": voc(
        "<robndbox>"
        + "".join(
            f"<x_{name}>{x}</x_{name}><y_{name}>{y}</y_{name}>"
            for name, (x, y) in zip(
                ("left_top", "right_top", "right_bottom", "left_bottom"), POINTS, strict=True
            )
        )
        + "</robndbox>"
    ),
    "rolabelimg": voc(
        f"<robndbox><cx>48</cx><cy>32</cy><w>40</w><h>12</h><angle>{math.pi / 6}</angle></robndbox>"
    ),
    "fair1m": voc(
        "<points>" + "".join(f"<point>{x},{y}</point>" for x, y in POINTS * 2) + "</points>"
    ),
    "voc, both": voc(f"{UPRIGHT}<polygon>{NUMBERED}</polygon>"),
    "yolo-obb": {
        "classes.txt": "ship",
        "a.txt": "0 " + " ".join(f"{x / 96} {y / 64}" for x, y in POINTS),
    },
    "coco polygon": coco(bbox=[30, 20, 36, 24], segmentation=[POINTED]),
    "coco in two parts": coco(segmentation=[FLAT[:6], FLAT[2:]]),
    "coco from cvat": coco(bbox=[28, 26, 40, 12], attributes={"rotation": 30}),
    "cvat box": cvat(CVAT_BOX),
    "cvat polygon": cvat(
        f'<polygon label="ship" points="{";".join(f"{x},{y}" for x, y in POINTS)}"/>'
    ),
    "cvat ellipse": cvat('<ellipse label="ship" cx="48" cy="32" rx="20" ry="6" rotation="30"/>'),
    "cvat, resized since": cvat(
        '<box label="ship" xtl="56" ytl="52" xbr="136" ybr="76" rotation="30"/>',
        'width="192" height="128"',
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_keeps_the_rectangle(tmp_path, name):
    (sample,) = read(tmp_path, FORMATS[name]).samples
    assert torch.cdist(SHIP, sample.corners[0]).amin(dim=1).max() < 0.05
    assert sample.objects.corners is None
    assert sample.as_oriented().objects.overlaps(Objects.of(SHIP[None], sample.labels)) > 0.999


@pytest.mark.parametrize("name", ["voc, both", "coco polygon"])
def test_a_stated_upright_box_stays_as_it_is(tmp_path, name):
    assert read(tmp_path, FORMATS[name]).samples[0].boxes.tolist() == [[30, 20, 66, 44]]


@pytest.mark.parametrize(
    "files",
    [
        dota([30, 20, 66, 20, 66, 44, 30, 44]),
        coco(bbox=[30, 20, 36, 24], segmentation={"counts": "abc", "size": [64, 96]}),
        coco(bbox=[30, 20, 36, 24], segmentation=[[30, 20, 40, 30, 50, 40]]),
        cvat('<mask label="ship" rle="0, 864" left="30" top="20" width="36" height="24"/>'),
    ],
    ids=["upright corners", "a mask", "a line", "a mask from cvat"],
)
def test_upright_labels_have_no_corners_until_asked(tmp_path, files):
    (sample,) = read(tmp_path, files).samples
    assert sample.corners is None
    assert sample.as_oriented().corners.tolist() == [[[30, 20], [66, 20], [66, 44], [30, 44]]]


@pytest.mark.parametrize(
    "files",
    [
        coco(bbox=[30, 20, 36, 24], segmentation=[[None, *FLAT[1:]]]),
        voc(f"{UPRIGHT}<polygon>{NUMBERED.replace('<x1>', '<x1>?')}</polygon>"),
    ],
)
def test_a_damaged_polygon_beside_a_box_is_noted(tmp_path, files):
    data = read(tmp_path, files)
    assert data.samples[0].boxes.tolist() == [[30, 20, 66, 44]]
    assert "is damaged (1): a." in data.notes[0]


def test_a_ship_that_leaves_the_image_is_shortened(tmp_path):
    (sample,) = read(tmp_path, dota(rectangle(5, 32, 60, 10, 45).flatten().tolist())).samples
    sides = sorted(sample.as_oriented().objects.sizes()[0].tolist())
    assert sides == pytest.approx([10, 30 + 5 * math.sqrt(2) + 5], abs=1e-3)


def test_check_counts_the_rotated_ones(tmp_path):
    read(tmp_path, cvat(CVAT_BOX + CVAT_BOX.replace("30.0", "0")))
    report = check_dataset(tmp_path, tmp_path / "out")
    assert (report["format"], report["objects"], report["rotated"]) == ("cvat", 2, 1)


def test_a_cvat_project_has_subsets_whose_images_share_names(tmp_path):
    shapes = {"Train": CVAT_BOX + '<points label="buoy" points="1,2"/>', "Validation": "<tag/>"}
    images = "".join(f'<image name="a.png" subset="{k}">{v}</image>' for k, v in shapes.items())
    (tmp_path / "annotations.xml").write_text(f"<annotations>{images}</annotations>")
    write_image(tmp_path / "images/Train/a.png", [1, 1, 9, 9])
    write_image(tmp_path / "images/Validation/a.png")
    for path in (tmp_path, tmp_path / "annotations.xml"):
        data = read_dataset(path)
        found = [(s.path.parent.name, s.split, len(s.labels)) for s in data.samples]
        assert found == [("Train", "train", 1), ("Validation", "val", 0)]
        assert data.notes[0].startswith("Left out points")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (cvat(CVAT_BOX.replace('xbr="68"', "")), "line 2: <box> has no 'xbr'"),
        (cvat(CVAT_BOX.replace("30.0", "30,0")), "line 2: <box>: expected a number"),
        (cvat('<polygon label="a" points="1,2,3;4,5"/>'), "expected points as x,y"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "CVAT for images"),
    ],
)
def test_mistakes_in_cvats_xml_are_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


def test_outlines_in_nwpus_folder_get_its_split(tmp_path):
    root = write_nwpu(tmp_path)
    (text,) = coco("005.jpg", "storage_tank", segmentation=[FLAT]).values()
    (root / "annotations.json").write_text(text)
    data = read_dataset(root / "annotations.json")
    assert [(s.split, len(s.corners)) for s in data.samples] == [("test", 1)]
    assert data.class_names == ["storage tank"]
    assert len(read_dataset(root).samples) == 12
