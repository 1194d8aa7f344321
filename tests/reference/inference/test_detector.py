import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torchvision.ops import box_iou

from rsdet_reference import Detections, Detector, InputError, predict_files
from rsdet_reference.imagery import load_image
from rsdet_reference.imagery.header import read_header
from rsdet_reference.inference import draw_detections
from tests.reference.datasets import write_image

PIXELS = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def detector(weights):
    return Detector.load(weights)


def test_every_kind_of_image_gives_the_same_result(detector, tmp_path):
    picture, tensor = Image.fromarray(PIXELS), torch.from_numpy(PIXELS).permute(2, 0, 1)
    picture.save(tmp_path / "a.png")
    expected = detector.predict(PIXELS, threshold=0)
    assert (expected.boxes <= torch.tensor([96, 64, 96, 64])).all()
    mirrored_view = PIXELS[:, ::-1].copy()[:, ::-1]
    for image in (tmp_path / "a.png", picture.convert("RGBA"), tensor, tensor / 255, mirrored_view):
        assert_close(
            vars(detector.predict(image, threshold=0)), vars(expected), rtol=1e-4, atol=1e-3
        )


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("orientation", [None, *range(1, 9)])
def test_the_header_gives_the_shape_of_the_upright_image(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(path := tmp_path / name, **{"exif": exif} if orientation else {})
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert read_header(path).shape == upright.shape[:2]
    assert np.array_equal(load_image(path).permute(1, 2, 0), upright)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PIXELS.astype(np.float32), "floats from 0 to 1; got float32 from 0 to 255"),
        (PIXELS.astype(np.uint16), "has 3 bands of uint16, but the model reads .* of uint8"),
        (PIXELS.transpose(2, 0, 1), "has 96 bands"),
        (torch.zeros(1, 3, 8, 8), r"must be \(C, H, W\)"),
        (Image.new("I;16", (8, 8)), "has 1 band of uint16"),
        ("missing.jpg", "cannot read the image missing.jpg"),
        (None, "got a NoneType"),
    ],
)
def test_unusable_images_are_refused(detector, image, message):
    with pytest.raises(InputError, match=message):
        detector.predict(image)


@pytest.mark.parametrize("name", ["RGBA.uint16.tif", "sample_geotiff.tif"])
def test_real_16_bit_tiffs_are_not_clipped_to_rgb(real_data, name):
    with pytest.raises(InputError, match=name):
        load_image(real_data / "geotiff" / name)


def test_a_damaged_exif_block_counts_as_none(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=b"Exif\0\0nonsense", dpi=(72, 72))
    assert load_image(tmp_path / "a.jpg").shape == (3, 64, 96)


def test_threshold(detector):
    scores = detector.predict(PIXELS, threshold=0).scores
    kept = scores[scores >= scores[9]]  # in bf16, others may tie with the tenth
    assert 10 <= len(kept) < len(scores)
    assert torch.equal(detector.predict(PIXELS, threshold=scores[9].item()).scores, kept)
    with pytest.raises(InputError, match="from 0 to 1"):
        detector.predict(PIXELS, threshold=30)


def test_nms_leaves_no_doubles(weights):
    def most_overlap(nms):
        found = Detector.load(weights, size=256, nms=nms).predict(PIXELS, 0)
        boxes, scores, labels = found.boxes, found.scores, found.labels
        assert (scores.diff() <= 0).all()
        return (box_iou(boxes, boxes) * (labels[:, None] == labels)).triu(1).max()

    assert most_overlap(0.1) <= 0.1 < most_overlap(None)


def test_the_query_count_can_be_raised_after_training(weights):
    assert len(Detector.load(weights, size=256).predict(PIXELS, 0).scores) == 100
    assert len(Detector.load(weights, size=256, queries=500).predict(PIXELS, 0).scores) == 500


def test_unusable_weights_are_named(weights, tmp_path):
    with safe_open(weights, "pt") as file:
        card = json.loads(file.metadata()["rsdet"])
    tensors = load_file(weights)
    save_file(tensors, tmp_path / "newer", {"rsdet": json.dumps(card | {"format_version": 99})})
    save_file(tensors, tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(weights.read_bytes()[:-100])
    messages = {
        "newer": "99.*upgrade",
        "foreign": "--init",
        "cut": "not a whole",
        "no": "not exist",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            Detector.load(tmp_path / name)


def test_boxes_are_drawn_where_they_are():
    found = Detections(torch.tensor([[20.0, 30, 60, 70]]), torch.tensor([0.9]), torch.tensor([0]))
    drawn = np.asarray(draw_detections(np.zeros((100, 100, 3), np.uint8), found, ["Öl"])).any(
        axis=2
    )
    assert drawn[50].nonzero()[0].tolist() == [20, 21, 59, 60]
    assert drawn[:29].any()


def test_files_keep_their_sources_and_survive_a_corrupt_neighbour(detector, tmp_path):
    for name in ("a.jpg", "a.png", "a.bmp"):
        write_image(tmp_path / name)
    (tmp_path / "broken.jpg").write_text("no picture")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    predict_files(detector, tmp_path, tmp_path, threshold=0)

    assert all(path.read_bytes() == content for path, content in before.items())
    report = json.loads((tmp_path / "predictions.json").read_text())
    assert len({image["picture"] for image in report["images"]}) == 3
    assert "broken.jpg" in report["failures"][0]
    for image in report["images"]:
        assert Image.open(tmp_path / image["picture"]).size == (image["width"], image["height"])
        classes = {(found["class"], found["category_id"]) for found in image["detections"]}
        assert classes
        assert classes <= {("a", 3), ("b", 17), ("c", 90)}
