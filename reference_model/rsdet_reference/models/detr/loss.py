"""RT-DETR's losses."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_reference.models.detr.denoising import NoisyQueries
from rsdet_reference.models.detr.geometry import Predictions, Target, iou_and_giou
from rsdet_reference.models.detr.matcher import Match, match_one_to_one, match_several
from rsdet_reference.models.ranks import shared_count

L1_WEIGHT, GIOU_WEIGHT = 5, 2
VARIFOCAL_ALPHA, VARIFOCAL_GAMMA = 0.75, 2
DENSE_CELLS_PER_OBJECT = 6


def detr_losses(
    layers: Sequence[Predictions],
    best_cells: Predictions,
    every_cell: Predictions | None,
    noisy: NoisyQueries,
    targets: Sequence[Target],
) -> dict[str, Tensor]:
    """The losses of every decoder layer and of the selected cells, summed by kind.

    In each layer's predictions the noisy queries come first. Given `every_cell`, a dense loss
    is added that RT-DETR doesn't have: it teaches the encoder from several cells an object.
    """
    split = len(noisy.group)
    restored = [Predictions(logits[:, :split], boxes[:, :split]) for logits, boxes in layers]
    ordinary = [Predictions(logits[:, split:], boxes[:, split:]) for logits, boxes in layers]
    objects = sum(len(target.labels) for target in targets)

    terms = [set_loss(layer, targets, noisy.matches) for layer in restored]
    matched = [*ordinary, best_cells]
    for predictions, matches in zip(matched, match_one_to_one(matched, targets), strict=True):
        terms.append(set_loss(predictions, targets, matches, objects))
    if every_cell is not None:
        matches = match_several(every_cell, targets, DENSE_CELLS_PER_OBJECT)
        terms.append(set_loss(every_cell, targets, matches))
    return {name: torch.stack([term[name] for term in terms]).sum() for name in terms[0]}


def set_loss(
    predictions: Predictions,
    targets: Sequence[Target],
    matches: Sequence[Match],
    normaliser: int | None = None,
) -> dict[str, Tensor]:
    """Weighted varifocal, L1 and GIoU losses in fp32, over `normaliser` or else the pairs."""
    pairs = list(zip(targets, matches, strict=True))
    images = torch.cat([torch.full_like(m.queries, image) for image, m in enumerate(matches)])
    queries = torch.cat([match.queries for match in matches])
    labels = torch.cat([target.labels[match.objects] for target, match in pairs])
    true_boxes = torch.cat([target.boxes[match.objects] for target, match in pairs])

    logits, boxes = predictions.logits.float(), predictions.boxes[images, queries].float()
    iou, giou = iou_and_giou(boxes, true_boxes)

    # Varifocal: a match should score its IoU. All else should score 0, and weighs by its error.
    wanted = torch.zeros_like(logits)
    weight = VARIFOCAL_ALPHA * logits.detach().sigmoid() ** VARIFOCAL_GAMMA
    wanted[images, queries, labels] = weight[images, queries, labels] = iou.detach()

    sums = {
        "class": F.binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum"),
        "l1": L1_WEIGHT * (boxes - true_boxes).abs().sum(),
        "giou": GIOU_WEIGHT * (1 - giou).sum(),
    }
    count = shared_count(normaliser or len(queries), logits)
    return {name: value / count for name, value in sums.items()}
