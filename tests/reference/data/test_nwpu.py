import pytest
import torch

from rsdet_reference import InputError, read_dataset
from tests.reference.datasets import patch_of


def numbers(dataset, split):
    return [int(sample.path.stem) for sample in dataset.split(split)]


def test_the_real_dataset(real_data):
    data = read_dataset(real_data / "nwpu-vhr-10")
    counts = torch.cat([sample.labels for sample in data.samples]).bincount()
    assert counts.tolist() == [757, 302, 655, 390, 524, 159, 163, 224, 124, 598]
    assert (len(data.split("train")), len(data.split("test"))) == (520, 130)
    assert sum(len(sample.boxes) for sample in data.split("test")) == 708
    assert data.notes == []


def test_the_split(nwpu):
    assert numbers(read_dataset(nwpu), "test") == [5, 10]
    assert numbers(read_dataset(nwpu), "val") == []
    held = read_dataset(nwpu, holdout=True)
    assert (numbers(held, "val"), numbers(held, "test")) == ([1, 11], [5, 10])


def test_negatives_do_not_take_the_labels_of_their_namesakes(nwpu):
    *positives, negative = read_dataset(nwpu, negatives=True).samples
    assert len(positives) == 12
    assert (negative.path.name, negative.split, negative.boxes.shape) == (
        "001.jpg",
        "train",
        (0, 4),
    )


def test_pairing_is_by_name_and_strays_are_noted(nwpu):
    (nwpu / "ground truth/002.txt").unlink()
    (nwpu / "positive image set/007.jpg").unlink()
    (nwpu / "positive image set/._003.jpg").touch()
    (nwpu / "positive image set/004.jpg").rename(nwpu / "positive image set/004.JPG")
    data = read_dataset(nwpu.parent)
    assert len(data.samples) == 10
    for sample in data.samples:
        assert sample.boxes.tolist() == [patch_of(int(sample.path.stem))]
    assert data.notes == [
        "Left out images without a label file (1): 002.jpg",
        "Left out label files without an image (1): 007.txt",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "(1,2),(30,40),10\n(5,6),(70,60),1",
        "\ufeff(  1,  2),( 30, 40),10 \r\n\r\n(5,6),(70,60),1\r\n",
        "(1.0, 2.), (30, 40), 10\r(5,6),(70,60),1\r",
    ],
)
def test_files_as_people_save_them(nwpu, text):
    (nwpu / "ground truth/001.txt").write_bytes(text.encode())
    sample = read_dataset(nwpu).samples[0]
    assert sample.boxes.tolist() == [[1, 2, 30, 40], [5, 6, 70, 60]]
    assert sample.labels.tolist() == [9, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 2 3 4 5", "expected"), ("(1,2),(3,4),11", "from 1 to 10"), ("(9,2),(3,4),1", "corner")],
)
def test_a_bad_line_is_named(nwpu, line, message):
    (nwpu / "ground truth/003.txt").write_text(f"(1,2),(3,4),1\n{line}\n")
    with pytest.raises(InputError, match=rf"003\.txt, line 2: .*{message}"):
        read_dataset(nwpu)


def test_other_encodings_are_named(nwpu):
    (nwpu / "ground truth/003.txt").write_text("(1,2),(3,4),1", encoding="utf-16")
    with pytest.raises(InputError, match=r"003\.txt is not UTF-8"):
        read_dataset(nwpu)


def test_a_folder_that_is_no_dataset(tmp_path):
    with pytest.raises(InputError, match=r"no labels that look like NWPU VHR-10.*--format"):
        read_dataset(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read_dataset(tmp_path / "typo")
