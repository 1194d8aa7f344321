"""Precision, batches across images and averaged views change no more than they should."""

import pytest
import torch
from torch.testing import assert_close

from rsdet_reference import Detector, InputError, evaluate
from tests.reference.rotated import moored, painted
from tests.reference.stand_ins import BlobFinder, ShipFinder, blob_detector


def test_half_precision_keeps_the_boxes_in_fp32(trained):
    weights, data = trained
    exact, half = (
        Detector.load(weights, device="cpu", precision=own).predict(data / "test/70.png", 0)
        for own in ("32-true", "bf16-mixed")
    )
    assert half.boxes.dtype == half.scores.dtype == torch.float32
    assert not half.scores.equal(exact.scores)
    assert exact.select([0]).overlaps(half).max() > 0.9


@pytest.mark.parametrize("tile", [None, 0, 48])
def test_images_that_share_a_batch_get_their_own_boxes(trained, tile):
    detector = Detector.load(trained[0], precision="32-true", tile=tile)
    detector.network.batch = 1
    alone = evaluate(detector, trained[1]).found
    detector.network.batch = 3
    for one, other in zip(alone, evaluate(detector, trained[1]).found, strict=True):
        assert_close(one.boxes[0], other.boxes[0], atol=0.01, rtol=0)


class Biased(BlobFinder):
    """Its boxes lie too far to the right and below, and it sees one more in its first corner."""

    def propose(self, images):
        boxes, _ = super().propose(images)
        boxes = torch.cat(
            [boxes + torch.tensor([2.0, 1, 2, 1]), torch.tensor([[[0.0, 0, 5, 5]]])], 1
        )
        return boxes, torch.ones(1, boxes.shape[1], 1)


@pytest.mark.parametrize("views", [4, 8])
def test_views_cancel_a_bias_and_outvote_a_false_alarm(views):
    image = torch.zeros(3, 96, 96, dtype=torch.uint8)
    image[:, 20:50, 30:80] = 255
    found = blob_detector(Biased(), {"views": views}).predict(image)
    assert_close(found.boxes, torch.tensor([[30.0, 20, 80, 50]]))
    assert found.scores.tolist() == [1]


def test_views_of_rotated_boxes():
    ships = moored(48, 48, 2, 50, 12, 30, gap=8)
    found = blob_detector(ShipFinder(), {"views": 8}).predict(painted(ships, 96, 96))
    assert (len(found.scores), ships.overlaps(found).amax(dim=1).min() > 0.9) == (2, True)
    with pytest.raises(InputError, match="1, 2, 4 or 8"):
        blob_detector(options={"views": 3})
