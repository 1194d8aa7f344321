"""Our RT-DETR-R18 beside an independent one."""

import copy

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from rsdet_reference import build_model
from rsdet_reference.boxes import Objects
from rsdet_reference.models.detr import model as detr_model
from rsdet_reference.models.detr import published
from rsdet_reference.models.detr.coder import NormalizedBoxCoder, Predictions, Target
from rsdet_reference.models.detr.denoising import make_noisy_queries
from rsdet_reference.models.detr.geometry import (
    iou_and_giou,
    to_corners,
    to_logits,
)
from rsdet_reference.models.detr.loss import Criterion

CODER = NormalizedBoxCoder(torch.ones(2))
KINDS = {"class": "loss_vfl", "l1": "loss_bbox", "giou": "loss_giou"}


@pytest.fixture(scope="module")
def ours(oracle_file):
    model = build_model("rtdetr-r18", num_classes=10)
    model.load_state_dict(published.rename(load_file(oracle_file)))
    return model.eval()


def random_targets(*counts):
    return [
        Target(
            torch.cat([0.2 + 0.6 * torch.rand(n, 2), 0.02 + 0.3 * torch.rand(n, 2)], dim=1),
            torch.randint(10, (n,)),
        )
        for n in counts
    ]


def their_labels(targets):
    return [{"boxes": boxes, "class_labels": labels} for boxes, labels in targets]


def assert_same_losses(losses, theirs):
    for kind, prefix in KINDS.items():
        expected = sum(value for name, value in theirs.items() if name.startswith(prefix))
        assert_close(losses[kind], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 3, 256, 256), (1, 3, 192, 448)])
@torch.no_grad()
def test_same_maps_logits_and_boxes(ours, oracle, shape):
    images = torch.rand(shape)
    expected = oracle(images)
    maps = ours.encoder(ours.backbone(images))
    logits, boxes = ours(images)

    assert_close(maps, list(expected.encoder_last_hidden_state), rtol=0, atol=1e-4)
    # Queries whose selection scores tie to within rounding may come in either order.
    order = torch.cdist(expected.pred_boxes, boxes, p=1).argmin(dim=2, keepdim=True)
    assert all(len(row.unique()) == 300 for row in order)
    assert_close(logits.take_along_dim(order, 1), expected.logits, rtol=0, atol=1e-4)
    assert_close(boxes.take_along_dim(order, 1), expected.pred_boxes, rtol=0, atol=1e-4)


def test_same_anchors_where_border_cells_are_blanked(ours, oracle):
    images = torch.rand(1, 3, 64, 640)
    with torch.no_grad():
        expected = oracle(images)
        logits, boxes = ours.selection(ours.encoder(ours.backbone(images)), CODER, 300).every_cell
    assert (boxes == 1).all(dim=-1).any()
    assert_close(logits, expected.enc_outputs_class, rtol=0, atol=1e-4)
    assert_close(boxes, expected.enc_outputs_coord_logits.sigmoid(), rtol=0, atol=1e-4)


def test_names_in_memory_load_like_names_on_disk(ours, oracle):
    assert_close(published.rename(oracle.state_dict()), dict(ours.state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize("counts", [(3, 7), (0, 5), (120, 1)])
@torch.no_grad()
def test_same_losses_on_the_same_outputs(oracle, counts):
    targets = random_targets(*counts)
    out = copy.deepcopy(oracle).train()(torch.rand(2, 3, 160, 160), labels=their_labels(targets))
    layers = zip(
        out.intermediate_logits.unbind(1), out.intermediate_reference_points.unbind(1), strict=True
    )
    losses = Criterion()(
        targets,
        CODER,
        None,
        make_noisy_queries(targets, CODER, num_classes=10, pairs=100),
        Predictions.join([Predictions(*layer) for layer in layers]),
        Predictions(out.enc_topk_logits, out.enc_topk_bboxes),
    )
    assert_same_losses(losses, out.loss_dict)


def test_denoising_queries_are_disturbed_as_much():
    from transformers.models.rt_detr import modeling_rt_detr

    (target,) = random_targets(4)
    _, logits, _, _ = modeling_rt_detr.get_contrastive_denoising_training_group(
        their_labels([target]), 10, 1, lambda labels: labels, num_denoising_queries=2000
    )
    noisy = make_noisy_queries([target], CODER, num_classes=10, pairs=2000)
    ours, theirs = (
        iou_and_giou(boxes.view(500, 2, 4, 4), target.boxes)[0].mean(dim=(0, 2))
        for boxes in (noisy.boxes, logits.sigmoid())
    )
    assert_close(ours, theirs, rtol=0, atol=0.015)  # of the positives, and of the negatives


def test_same_losses_and_gradients_from_images(ours, oracle, monkeypatch):
    """With the same noise, this also proves the attention mask and what is detached."""
    from transformers.models.rt_detr import modeling_rt_detr

    targets, images = random_targets(4, 9), torch.rand(2, 3, 160, 160)
    noisy = make_noisy_queries(targets, CODER, num_classes=10, pairs=100)
    make_theirs = modeling_rt_detr.get_contrastive_denoising_training_group

    def with_our_noise(**arguments):
        _, _, mask, layout = make_theirs(**arguments)
        return arguments["class_embed"](noisy.labels), to_logits(noisy.boxes), mask, layout

    monkeypatch.setattr(modeling_rt_detr, make_theirs.__name__, with_our_noise)
    monkeypatch.setattr(detr_model, "make_noisy_queries", lambda *_: noisy)
    theirs, ours = copy.deepcopy(oracle).train(), copy.deepcopy(ours).train()
    expected = theirs(images, labels=their_labels(targets))
    losses = ours(images, [Objects(to_corners(t.boxes) * 160, t.labels) for t in targets])
    assert_same_losses(losses, expected.loss_dict)

    expected.loss.backward()
    sum(losses.values()).backward()
    gradients = published.rename({name: p.grad for name, p in theirs.named_parameters()})
    for name, parameter in ours.named_parameters():
        error = (parameter.grad - gradients[name]).norm()
        assert error <= 0.02 * gradients[name].norm() + 1e-3, name
