"""What labelling tools write: LabelMe, X-AnyLabeling, Label Studio and CSV."""

import pytest
import shapely
from PIL import Image
from shapely.affinity import rotate

from rsdet_reference import InputError, predict_files, read_dataset
from tests.reference.datasets import write_image, write_json, write_text
from tests.reference.rotated import moored, painted
from tests.reference.stand_ins import ShipFinder, blob_detector

BOX = [10, 20, 40, 30]


def contents(path, **options):
    data = read_dataset(path, **options)
    return {
        data.name_of(s): [
            (data.class_names[label], *box)
            for label, box in zip(s.labels.tolist(), s.boxes.round().tolist(), strict=True)
        ]
        for s in data.samples
    }


def differs_from(corners, polygon):
    return shapely.Polygon(corners.tolist()).symmetric_difference(polygon).area


def test_labelme_and_x_anylabeling(tmp_path):
    write_image(tmp_path / "a.jpg")
    turned = rotate(shapely.box(*BOX), 20)
    shapes = [
        {"label": "car", "shape_type": "rectangle", "points": [BOX[2:], BOX[:2]]},
        {
            "label": "tank",
            "shape_type": "circle",
            "points": [[50, 30], [53, 34]],
            "difficult": True,
        },
        {"label": "ship", "shape_type": "rotation", "points": turned.exterior.coords[:4]},
        {"label": "nose", "shape_type": "point", "points": [[1, 1]]},
    ]
    write_json(tmp_path / "a.json", {"shapes": shapes, "imageHeight": 64, "imageWidth": 96})
    assert contents(tmp_path)["a.jpg"][:2] == [("car", *BOX), ("tank", 45, 25, 55, 35)]
    (sample,) = read_dataset(tmp_path / "a.jpg").samples
    assert sample.ignore.tolist() == [False, True, False]
    assert differs_from(sample.corners[2], turned) < 0.01
    write_json(tmp_path / "a.json", {"shapes": [shapes[0], {"label": "car"}]})
    with pytest.raises(InputError, match=r"a\.json: shapes\[1\] has no 'points'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("minimal", [False, True])
def test_label_studio(tmp_path, minimal):
    for name in ("my a.png", "b.png", "c.png", "d.png"):
        write_image(tmp_path / "images" / name)
    size = {"original_width": 96, "original_height": 64}
    box = {"x": 25, "y": 25, "width": 50, "height": 12.5, "rotation": 30, "rectanglelabels": ["a"]}
    polygon = {"points": [[0, 0], [50, 0], [50, 50]], "polygonlabels": ["b"]}
    images = {
        "/data/upload/3/0a1b2c3d-my%20a.png": [box],
        "/data/local-files/?d=old/b.png": [polygon],
        "s3://bucket/c.png?token=1.2": [],
    }
    tasks = [
        {"image": name, "annotation_id": 1, "label": [own | size for own in values]}
        if minimal
        else {
            "data": {"img": name},
            "annotations": [{"result": [size | {"value": v} for v in values]}],
        }
        for name, values in images.items()
    ]
    skipped = {"data": {"image": "d.png"}, "annotations": [{"was_cancelled": True, "result": []}]}
    export = write_json(tmp_path / "project.json", [*tasks, skipped])
    found = contents(tmp_path)
    assert list(found) == ["images/my a.png", "images/b.png", "images/c.png"]
    assert list(found.values())[1:] == [[("b", 0, 0, 48, 32)], []]
    for data in (read_dataset(export), read_dataset(tmp_path / "images", labels=export)):
        expected = rotate(shapely.box(24, 16, 72, 24), 30, origin=(24, 16))
        assert differs_from(data.samples[0].corners[0], expected) < 0.01


@pytest.mark.parametrize(
    "text",
    [
        "image_path,xmin,ymin,xmax,ymax,label\na.jpg,10,20,40,30,érable\nb.jpg,0,0,0,0,érable",
        "/old/images/a.jpg,10,20,40,30,érable\n/old/images/b.jpg,,,,,\n",
        "label,ymax,xmax,ymin,xmin,image_path\nérable,30,40,20,10,a.jpg\n,,,,,b.jpg",
        "a.jpg,1.00E+01,20,40,30,érable\nb.jpg,0.00E+00,0,0,0,érable",
        "\ufeffPlot 7\r\n;Label;X min;Y min;X max;Y max;Image\r\n0;érable;10,0;20;40;30;a.jpg\r\n"
        ";;;;;;\r\n1;;;;;;b.jpg\r\n",
        'image_path,geometry,kind\na.jpg,"POLYGON((10 20,40 20,40 30,10 20))",érable\nb.jpg,,',
    ],
)
def test_csv(tmp_path, text):
    for name in ("a.jpg", "b.jpg", "unlisted.jpg"):
        write_image(tmp_path / "images" / name)
    (tmp_path / "boxes.csv").write_bytes(text.encode())
    (tmp_path / "classes.csv").write_text("érable,0\n", "utf-8")
    assert contents(tmp_path) == {"images/a.jpg": [("érable", *BOX)], "images/b.jpg": []}


def test_csv_files_give_the_split_and_name_their_mistakes(tmp_path):
    for split, name, box in (("train", "a.jpg", None), ("test", "b.jpg", BOX)):
        write_image(tmp_path / name, box)
        (tmp_path / f"{split}.csv").write_text(f"{name},10,20,40,30,car\n")
    splits = {s.path.name: s.split for s in read_dataset(tmp_path).samples}
    assert splits == {"a.jpg": "train", "b.jpg": "test"}
    assert [s.path.name for s in read_dataset(tmp_path / "b.jpg").samples] == ["b.jpg"]
    for row, cause in (("1,2,x,4,car", "found 'x'"), ("1,5,2,5,3,4,car", "more cells")):
        (tmp_path / "test.csv").write_text(f"b.jpg,10,20,40,30,car\nb.jpg,{row}\n")
        with pytest.raises(InputError, match=rf"test\.csv, line 2: .*{cause}"):
            read_dataset(tmp_path)


@pytest.mark.parametrize("first", [0, 1])
def test_a_csv_with_four_corners(tmp_path, first):
    write_image(tmp_path / "a.png")
    turned = rotate(shapely.box(*BOX), 20)
    header = ",".join(f"{axis}{number + first}" for number in range(4) for axis in "xy")
    values = ",".join(str(value) for point in turned.exterior.coords[:4] for value in point)
    (tmp_path / "a.csv").write_text(f"image_path,{header},label\na.png,{values},ship")
    assert differs_from(read_dataset(tmp_path, format="csv").samples[0].corners[0], turned) < 0.01
    assert contents(tmp_path) == contents(tmp_path, format="csv")


@pytest.mark.parametrize(("column", "cause"), [("id", "id could name"), ("angle", "an angle")])
def test_a_further_column_of_a_csv_is_asked_about(tmp_path, column, cause):
    write_image(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text(f"image_path,xmin,ymin,xmax,ymax,{column}\na.png,10,20,40,30,7")
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path)
    if column == "id":
        assert contents(tmp_path, class_name="tree") == {"a.png": [("tree", *BOX)]}


def test_a_csv_may_state_the_size_of_the_image_or_of_the_box(tmp_path):
    Image.new("RGB", (100, 50)).save(tmp_path / "a.png")

    def read(row, **options):
        header = "filename,width,height,class,xmin,ymin,xmax,ymax"
        (tmp_path / "a.csv").write_text(f"{header}\na.png,{row}")
        return contents(tmp_path, **options)["a.png"]

    assert read("100,50,car,10,20,40,30") == read("30,10,car,10,20,40,30") == [("car", *BOX)]
    assert read("200,100,car,20,40,80,60") == [("car", *BOX)]  # the image was halved since
    with pytest.raises(InputError, match="--label-size stated"):
        read("200,100,car,10,20,40,30")
    assert read("200,100,car,10,20,40,30", label_size="real") == [("car", *BOX)]


def test_our_own_rotated_predictions_serve_as_labels(tmp_path):
    ships = moored(48, 48, 1, 50, 14, 30)
    (tmp_path / "data").mkdir()
    Image.fromarray(painted(ships, 96, 96).permute(1, 2, 0).numpy()).save(tmp_path / "data/a.png")
    detector = blob_detector(ShipFinder(), class_names=["+50 m"])
    out = predict_files(detector, tmp_path / "data", tmp_path / "out").out
    data = read_dataset(tmp_path / "data", labels=out / "predictions.csv")
    assert data.class_names == ["+50 m"]
    assert data.samples[0].as_oriented().objects.overlaps(ships) > 0.9


def test_the_parts_of_a_group_are_one_object(tmp_path):
    parts = [("bus", 3, 5), ("bus", 3, 40), ("bus", None, 70), ("bus", None, 80), ("car", 3, 20)]
    expected = [("bus", 5, 20, 50, 30), ("bus", 70, 20, 80, 30), ("bus", 80, 20, 90, 30)]
    shapes = [{"label": n, "group_id": g, "points": [[x, 20], [x + 10, 30]]} for n, g, x in parts]
    write_json(tmp_path / "labelme/a.json", {"shapes": shapes})
    boxes = "".join(
        f'<box label="{n}" group_id="{g or 0}" xtl="{x}" ytl="20" xbr="{x + 10}" ybr="30"/>'
        for n, g, x in parts
    )
    write_text(
        tmp_path / "cvat/a.xml", f'<annotations><image name="a.png">{boxes}</image></annotations>'
    )
    for tool in ("labelme", "cvat"):
        write_image(tmp_path / tool / "a.png")
        assert contents(tmp_path / tool)["a.png"] == [*expected, ("car", 20, 20, 30, 30)]


def test_label_studios_short_form_with_separate_shapes_and_labels(tmp_path):
    write_image(tmp_path / "a.png")
    shape = {
        "x": 25,
        "y": 25,
        "width": 50,
        "height": 25,
        "original_width": 96,
        "original_height": 64,
    }
    task = {
        "image": "a.png",
        "annotation_id": 1,
        "box": [shape],
        "tag": [shape | {"labels": ["a"]}],
    }
    write_json(tmp_path / "min.json", [task])
    assert contents(tmp_path) == {"a.png": [("a", 24, 16, 72, 32)]}
    write_json(tmp_path / "min.json", [task | {"box": [shape, shape | {"x": 5}]}])
    with pytest.raises(InputError, match="a shape has no label"):
        read_dataset(tmp_path)
