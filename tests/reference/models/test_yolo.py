import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from rsdet_reference import Detector, build_model, model_info, train
from rsdet_reference.boxes import Objects
from rsdet_reference.models.starting_weights import start_model
from rsdet_reference.models.weights import ModelCard, load_model
from rsdet_reference.models.yolo.anchors import coverage, default_anchors
from rsdet_reference.models.yolo.assignment import assign
from rsdet_reference.models.yolo.head import decode_level
from rsdet_reference.models.yolo.layers import SPP, Focus
from rsdet_reference.models.yolo.loss import yolo_losses
from rsdet_reference.models.yolo.model import suppress
from tests.helpers import parameter_count
from tests.reference.datasets import TINY

STRIDES = (8, 16, 32)


def centred(x, y, width, height):
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


@pytest.mark.parametrize(
    ("classes", "res2", "dense", "p2", "expected"),
    [
        (80, False, False, False, 7_276_605),
        (4, False, False, False, 7_071_633),
        (4, True, False, False, 6_264_929),
        (4, False, True, False, 6_171_921),
        (4, True, True, False, 5_365_217),
        (4, False, False, True, 7_216_108),
        (4, True, False, True, 6_409_404),
        (4, False, True, True, 6_271_276),
        (4, True, True, True, 5_464_572),
    ],
)
def test_parameter_counts(classes, res2, dense, p2, expected):
    with torch.device("meta"):
        model = build_model("yolov5s", classes, res2=res2, dense=dense, p2=p2)
    assert parameter_count(model) == expected


@pytest.mark.parametrize(("name", "convolutions"), [("yolov5s", 16.30), ("i-yolo-v5", 13.47)])
def test_gflops(name, convolutions):
    # A quarter of the pixels; norms and upsampling add about 1%.
    assert 1 < 4 * model_info(name, 4, 320).flops / 1e9 / convolutions < 1.02


def test_focus_stacks_the_four_phases():
    focus, x = Focus(3, 4), torch.randn(2, 3, 6, 8)
    phases = [x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)]
    assert_close(focus(x), focus.conv(torch.cat(phases, dim=1)))


def test_spp_equals_pools_of_5_9_and_13():
    spp, x = SPP(8), torch.randn(2, 8, 15, 17)
    y = spp.reduce(x)
    pools = [F.max_pool2d(y, size, 1, size // 2) for size in (5, 9, 13)]
    assert_close(spp(x), spp.merge(torch.cat([y, *pools], dim=1)))


def test_starting_biases():
    bias = build_model("i-yolo-v5", 4).head.convs["16"].bias.view(3, 9).exp()
    assert_close(bias, torch.tensor([1, 1, 1, 1, 8 / 1600, *[0.6 / 3.01] * 4]).expand(3, -1))


def test_decoding():
    logits = torch.zeros(1, 3, 2, 4, 7)
    logits[0, 1, 1, 3] = torch.tensor([0.75, 0.25, 0.25, 0.75, 0.8, 0.5, 0.25]).logit()
    boxes, scores = decode_level(logits, default_anchors([8])[0], stride=8)
    row = 1 * 8 + 1 * 4 + 3
    assert_close(boxes[0, row], torch.tensor(centred((1 + 3) * 8, 1 * 8, 16 / 4, 30 * 2.25)))
    assert_close(scores[0, row], torch.tensor([0.4, 0.2]))


@pytest.mark.parametrize(
    ("box", "anchors", "cells"),
    [
        (centred(18, 30, 12, 12), [0, 1, 2], [(2, 3), (1, 3), (2, 4)]),  # left and below
        (centred(22, 26, 4, 12), [0], [(2, 3), (3, 3), (2, 2)]),  # exactly 4 times is too far
        (centred(2, 39, 40, 40), [1, 2], [(0, 4)]),  # both neighbours are off the 6×5 grid
        (centred(20, 26, 100, 60), [2], [(2, 3), (2, 2)]),  # no neighbour in x is nearer
        (centred(20, 20, 2, 2), [], []),
    ],
)
def test_assignment(box, anchors, cells):
    found = assign(torch.tensor([box]), default_anchors([8])[0], stride=8, height=5, width=6)
    pairs = zip(found.anchors.tolist(), map(tuple, found.cells.tolist()), strict=True)
    assert sorted(pairs) == sorted((anchor, cell) for anchor in anchors for cell in cells)


def losses_on_64_pixels(boxes, labels):
    """Only the first anchor of stride 8, an 8×8 square, is near the boxes' size.

    Box logits are 0, so each prediction is that square on its cell's centre. Objectness is 0.2
    everywhere, and the two classes score 0.5 and 0.25. The boxes are in the second of two images.
    """
    anchors = torch.full((3, 3, 2), 500.0)
    anchors[0, 0] = 8
    logits = torch.tensor([0.5, 0.5, 0.5, 0.5, 0.2, 0.5, 0.25]).logit()
    levels = [logits.expand(2, 3, 64 // stride, 64 // stride, -1) for stride in STRIDES]
    empty = Objects(torch.zeros(0, 4), torch.zeros(0).long())
    objects = Objects(torch.tensor(boxes), torch.tensor(labels))
    return {k: v.item() for k, v in yolo_losses(levels, anchors, STRIDES, [empty, objects]).items()}


def objectness_loss(targets):
    everywhere = -math.log(0.8) * (4 + 1 + 0.4)
    raised = 4 * sum(targets) * (math.log(0.8) - math.log(0.2)) / (2 * 3 * 8 * 8)
    return (everywhere + raised) * (64 / 640) ** 2


def test_losses_for_a_box_beside_a_cells_centre():
    losses = losses_on_64_pixels([centred(22, 20, 8, 8)], [1])
    # Own cell: 2 pixels off. Right neighbour: 6 pixels off. Equal shapes add nothing.
    own, right = 48 / 80 - 2**2 / (10**2 + 8**2), 16 / 112 - 6**2 / (14**2 + 8**2)
    assert right > 0
    assert losses == pytest.approx(
        {
            "box": 0.05 * (1 - (own + right) / 2),
            "objectness": objectness_loss([own, right]),
            "class": 0.5 * 2 / 80 * -(math.log(0.5) + math.log(0.25)) / 2,
        },
        rel=1e-5,
    )


def test_losses_where_two_boxes_share_a_slot():
    losses = losses_on_64_pixels([centred(20, 20, 8, 8), centred(20, 20, 16, 8)], [0, 0])
    shape = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    wide = 0.5 - shape**2 / (1 - 0.5 + shape)
    assert losses["box"] == pytest.approx(0.05 * (1 - wide) / 2, rel=1e-5)
    assert losses["objectness"] == pytest.approx(objectness_loss([1]), rel=1e-5)


def test_a_negative_ciou_counts_as_zero_objectness():
    losses = losses_on_64_pixels([centred(21, 20, 4, 4)], [0])
    assert losses["objectness"] == pytest.approx(objectness_loss([16 / 64 - 1 / 128]), rel=1e-5)


def test_a_collapsed_box_has_a_finite_loss_and_gradient():
    levels = [torch.full((1, 3, 20, 20, 7), -25.0, requires_grad=True) for _ in STRIDES]
    objects = [Objects(torch.tensor([centred(100, 100, 30, 30)]), torch.tensor([0]))]
    loss = sum(yolo_losses(levels, default_anchors(STRIDES), STRIDES, objects).values())
    assert all(t.isfinite().all() for t in (loss, *torch.autograd.grad(loss, levels)))


def test_a_fourth_level_leaves_the_objectness_loss_of_the_others_as_it_is():
    nothing = [Objects(torch.zeros(0, 4), torch.zeros(0).long())]

    def gradients(strides):
        levels = [torch.zeros(1, 3, 64 // s, 64 // s, 7, requires_grad=True) for s in strides]
        loss = yolo_losses(levels, default_anchors(strides), strides, nothing)["objectness"]
        return [own[0, 0, 0, 0, 4].item() for own in torch.autograd.grad(loss, levels)]

    finest, *others = gradients((4, *STRIDES))
    assert others == pytest.approx(gradients(STRIDES))
    assert finest == pytest.approx(others[0])
    assert finest == pytest.approx(0.5 * 16 * 0.01 / (3 * 16 * 16))


def test_nms_works_within_each_class():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [50, 50, 60, 60]])  # IoU 0.5
    scores = torch.tensor([[0.9, 0], [0.8, 0.7], [0.1, 0]])
    assert suppress(boxes, scores, 0.25, 0.45, 300).scores.tolist() == pytest.approx([0.9, 0.7])
    assert suppress(boxes, scores, 0.001, 0.6, 300).labels.tolist() == [0, 0, 1, 0]
    assert len(suppress(boxes, scores, 0.001, 0.6, 2).scores) == 2


def objects_of_sizes(sizes):
    return [Objects(torch.cat([torch.zeros_like(sizes), sizes], 1), torch.zeros(len(sizes)).long())]


@pytest.mark.parametrize(("unsuited", "refitted"), [(1, False), (3, True)])
def test_anchors_are_refitted_below_98_percent(unsuited, refitted):
    sizes = torch.tensor([[30.0, 30]] * (100 - unsuited) + [[200, 2]] * unsuited)
    sizes *= 1 + 0.2 * torch.rand(100, 2)
    model = build_model("yolov5s")
    model.adapt_to(objects_of_sizes(sizes))
    assert torch.equal(model.head.anchors, default_anchors(STRIDES)) != refitted
    assert coverage(sizes, model.head.anchors) == pytest.approx(1 if refitted else 0.99)
    assert not refitted or (model.head.anchors.prod(dim=-1).flatten().diff() >= 0).all()


def test_anchors_can_be_refitted_to_a_single_box():
    model = build_model("yolov5s")
    model.adapt_to(objects_of_sizes(torch.tensor([[300.0, 2]])))
    assert_close(model.head.anchors, torch.tensor([300.0, 2]).expand(3, 3, 2))


def test_letterboxing_keeps_proportions_and_pads_with_grey():
    card = ModelCard("yolov5s", {}, ["a"], [1], size=64, init="none", holdout=False)
    detector, seen = Detector(build_model("yolov5s", 1), card), []
    detector.model.backbone.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    boxes = detector.predict(torch.ones(3, 100, 320), threshold=0).boxes
    assert seen[0].shape == (1, 3, 32, 64)
    assert_close(seen[0][0, 0, :, 0], torch.tensor([1] * 20 + [114 / 255] * 12))
    assert (boxes[:, 1] < boxes[:, 3]).all()
    assert boxes[:, 3].max() == 100


def test_starts_from_random_weights_or_a_file_and_says_so(coco, tmp_path, capsys):
    options = TINY | {"model": "yolov5s", "init": None}
    weights = train(coco, tmp_path, epochs=1, **options)
    assert "random weights: yolov5s has no published weights" in capsys.readouterr().err

    model = start_model("yolov5s", str(weights), ["a", "b", "c"], p2=True)
    assert "neck.top_down.4" in capsys.readouterr().err
    source, _ = load_model(weights)
    for layer in ("neck.top_down.8", "head.convs.32", "backbone"):
        assert_close(*(dict(m.get_submodule(layer).state_dict()) for m in (model, source)))
