"""RT-DETR's losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import torch
from torch import Tensor

from rsdet_blocks.losses import matchability_loss, varifocal_loss
from rsdet_reference.config.recipe import ClassLoss, Recipe
from rsdet_reference.models.detr.coder import BoxCoder, Predictions, Target
from rsdet_reference.models.detr.denoising import NoisyQueries
from rsdet_reference.models.detr.matcher import Match, match_one_to_one, match_several
from rsdet_reference.models.ranks import shared_count

BoxLoss = Callable[[Tensor, Tensor], Tensor]

OVERLAP_WEIGHT = 2
DENSE_CELLS_PER_OBJECT = 6
_LEAST_ON_A_CROP = 40  # queries


@dataclass(frozen=True)
class Criterion:
    """The defaults are RT-DETR's."""

    class_loss: ClassLoss = "varifocal"
    dense: bool = False  # also teach the encoder, from several cells for each object
    on_crops: bool = False  # which need fewer queries than a whole input

    @classmethod
    def of(cls, recipe: Recipe) -> "Criterion":
        return cls(recipe.class_loss, recipe.dense_loss, bool(recipe.crop))

    def queries(self, targets: Sequence[Target], most: int) -> int:
        # Each object has several likely cells. With fewer queries, the tiny ones get none.
        needed = DENSE_CELLS_PER_OBJECT * max(len(own.labels) for own in targets)
        return min(most, max(_LEAST_ON_A_CROP, needed)) if self.on_crops else most

    def __call__(
        self,
        targets: list[Target],
        coder: BoxCoder,
        box_loss: BoxLoss | None,
        noisy: NoisyQueries,
        layers: Predictions,
        best_cells: Predictions,
        every_cell: Predictions | None = None,
    ) -> dict[str, Tensor]:
        """The losses of every decoder layer and of the selected cells, summed by kind.

        The layers' predictions are one batch, layer after layer, with the noisy queries first.
        """
        split, depth = len(noisy.group), len(layers.logits) // len(targets)
        matched = Predictions.join([layers.of_queries(split), best_cells])
        loss = partial(_set_loss, targets, coder, self.class_loss, box_loss)
        terms = [
            loss(layers.of_queries(0, split), noisy.matches * depth),
            loss(
                matched,
                match_one_to_one(matched, targets, coder),
                sum(len(own.labels) for own in targets),
            ),
        ]
        if every_cell is not None:
            matches = match_several(every_cell, targets, coder, DENSE_CELLS_PER_OBJECT)
            terms.append(loss(every_cell, matches))
        return {name: torch.stack([term[name] for term in terms]).sum() for name in terms[0]}


def _set_loss(
    targets: Sequence[Target],
    coder: BoxCoder,
    class_loss: ClassLoss,
    box_loss: BoxLoss | None,
    predictions: Predictions,
    matches: Sequence[Match],
    normaliser: int | None = None,
) -> dict[str, Tensor]:
    """Weighted class, L1 and overlap losses in fp32, over `normaliser` or else a layer's pairs.

    The batch may hold several layers, each of which has all the images.
    """
    images = torch.cat([torch.full_like(m.queries, image) for image, m in enumerate(matches)])
    queries, pairs = torch.cat([m.queries for m in matches]), [*zip(cycle(targets), matches)]
    labels = torch.cat([target.labels[match.objects] for target, match in pairs])
    true_boxes = torch.cat([target.boxes[match.objects] for target, match in pairs])

    logits, boxes = predictions.logits.float(), predictions.boxes[images, queries].float()
    fit = coder.fit(boxes, true_boxes)

    # A match should score by its overlap. All else should score 0, and weighs by its error.
    overlaps, matched = torch.zeros_like(logits), torch.zeros_like(logits, dtype=torch.bool)
    overlaps[images, queries, labels] = fit.overlap.detach()
    matched[images, queries, labels] = matched.new_ones(())
    by_class = varifocal_loss if class_loss == "varifocal" else matchability_loss

    name, errors = coder.overlap_loss, 1 - fit.agreement
    if box_loss:
        with torch.autocast(boxes.device.type, enabled=False):
            name, errors = "box", box_loss(coder.decode(boxes), coder.decode(true_boxes))
        if errors.shape != fit.agreement.shape:
            raise ValueError(f"box_loss must give one loss for each pair, and gave {errors.shape}")

    sums = {
        "class": by_class(logits, overlaps, reduction="sum", matched=matched),
        "l1": fit.distance.sum(),
        name: OVERLAP_WEIGHT * errors.sum(),
    }
    count = shared_count(normaliser or len(queries) * len(targets) // len(matches), logits)
    return {name: value / count for name, value in sums.items()}
