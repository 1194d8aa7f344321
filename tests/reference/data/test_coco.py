import pytest

from rsdet_reference import InputError, read_dataset
from tests.reference.datasets import coco_document, patch_of, write_coco, write_image, write_json


@pytest.fixture
def document(tmp_path):
    return coco_document(tmp_path / "images", range(3))


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/images"),
        ("{}.json", "{}"),
    ],
)
def test_layouts_whose_splits_reuse_names(tmp_path, labels, images):
    for number, split in enumerate(["train", "valid", "test"]):
        document = coco_document(folder := tmp_path / images.format(split), range(2))
        write_json(tmp_path / labels.format(split), document)
        write_image(folder / "0.png", [0, 0, 9, 9 + number])  # the same names, but no copies
        write_image(folder / "1.png", [0, 0, 20, 9 + number])
    data = read_dataset(tmp_path)
    for split, word in [("train", "train"), ("val", "valid"), ("test", "test")]:
        assert [s.path.parent for s in data.split(split)] == [tmp_path / images.format(word)] * 2
        assert [s.boxes.tolist() for s in data.split(split)] == [[patch_of(0)], [patch_of(1)]]


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3), (3, 17, 90)])
def test_category_ids_become_labels_from_zero(tmp_path, ids):
    data = read_dataset(write_coco(tmp_path, ids, train=range(3)))
    assert (data.class_names, data.class_ids) == (["a", "b", "c"], list(ids))
    assert [sample.labels.item() for sample in data.samples] == [0, 1, 2]


def test_crowds_flat_boxes_and_missing_images(tmp_path, document):
    document["annotations"][0]["iscrowd"] = 1
    document["annotations"][1]["bbox"][2] = 0
    (tmp_path / "images/2.png").unlink()
    write_json(tmp_path / "results.json", [])
    write_json(tmp_path / "labels.json", document)
    data = read_dataset(tmp_path)
    crowd, flat = data.samples
    assert (crowd.ignore.tolist(), len(crowd.objects.boxes), len(flat.boxes)) == ([True], 0, 0)
    assert [p.names for p in data.problems] == [["results.json"], ["2.png"], ["images/1.png"]]


def test_holdout_takes_training_images(tmp_path):
    data = read_dataset(write_coco(tmp_path, train=range(20), test=range(20, 23)), holdout=True)
    assert ({s.path.parent.name for s in data.split("val")}, len(data.split("test"))) == (
        {"train"},
        3,
    )


def test_an_image_in_two_splits_is_refused(tmp_path, document):
    write_json(tmp_path / "train.json", document)
    write_json(tmp_path / "test.json", document)
    with pytest.raises(InputError, match=r"listed in .*test\.json and again in .*train\.json"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\[1\]: bbox must be"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "bbox must be"),
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "bbox must be"),
        ("annotations", {"bbox": None}, r"annotations\[1\]"),
        ("annotations", {"category_id": 8}, "no category has the id 8"),
        ("annotations", {"image_id": 8}, "no image has the id 8"),
        ("images", {"id": 0}, "an earlier image has the id 0"),
        ("categories", {"name": None}, r"categories\[1\] has no 'name'"),
        ("categories", {"id": 1}, "id 1 is both 'a' and 'b'"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, document, section, change, message):
    document[section][1].update(change)
    with pytest.raises(InputError, match=rf"labels\.json: .*{message}"):
        read_dataset(write_json(tmp_path / "labels.json", document))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "not valid JSON"),
        ("[" * 101 + "]" * 101, "nested more than 100"),
        ("[]", "not COCO"),
    ],
    ids=["cut", "deep", "list"],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(InputError, match=rf"labels\.json is {message}"):
        read_dataset(tmp_path)


def test_cvats_layout_and_a_test_file_without_labels(tmp_path):
    write_json(
        tmp_path / "labels/instances_default.json", coco_document(tmp_path / "images/default", [0])
    )
    write_json(tmp_path / "test.json", coco_document(tmp_path / "test", [1]) | {"annotations": []})
    data = read_dataset(tmp_path)
    assert [sample.path.name for sample in data.samples] == ["0.png"]
    assert data.problems[0].names == ["test.json"]
