"""Contrastive denoising: extra training queries, made by disturbing the true objects.

The queries come in groups that can't see each other. A group holds each object twice:
slightly disturbed, to be restored, and then strongly disturbed, to be rejected.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from einops import repeat
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rsdet_reference.models.detr.coder import BoxCoder, Target
from rsdet_reference.models.detr.matcher import Match

RELABELLED_SHARE = 0.25  # RT-DETR's label noise of 0.5 redraws half of that share


class NoisyQueries(NamedTuple):
    labels: Tensor  # (B, N); slots beyond an image's objects have the label `num_classes`
    boxes: Tensor  # (B, N, the coder's size)
    group: Tensor  # (N,)
    matches: list[Match]  # the queries to be restored, and their objects

    def visibility(self, ordinary: int) -> Tensor:
        """The attention mask when `ordinary` queries follow these, which must not see them."""
        group = torch.cat([self.group, self.group.new_full((ordinary,), -1)])
        return (group[:, None] == group) | (group == -1)


def make_noisy_queries(
    targets: Sequence[Target], coder: BoxCoder, num_classes: int, pairs: int
) -> NoisyQueries:
    labels = pad_sequence([t.labels for t in targets], batch_first=True, padding_value=num_classes)
    boxes = pad_sequence([t.boxes for t in targets], batch_first=True)
    slots = labels.shape[1]
    groups = max(1, pairs // slots) if slots and pairs else 0
    labels, boxes = labels.repeat(1, 2 * groups), boxes.repeat(1, 2 * groups, 1)
    half = torch.arange(2 * groups, device=labels.device).repeat_interleave(slots)

    relabel = (torch.rand(labels.shape, device=labels.device) < RELABELLED_SHARE) & (
        labels < num_classes
    )
    labels = torch.randint_like(labels, num_classes).where(relabel, labels)

    boxes = coder.disturbed(boxes, far=(half % 2)[:, None])

    starts = 2 * slots * torch.arange(groups, device=labels.device)
    matches = []
    for target in targets:
        objects = torch.arange(len(target.labels), device=labels.device)
        queries = (starts[:, None] + objects).flatten()
        matches.append(Match(queries, repeat(objects, "n -> (g n)", g=groups)))
    return NoisyQueries(labels, boxes, half // 2, matches)
