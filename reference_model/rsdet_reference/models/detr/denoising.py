"""Contrastive denoising: extra training queries, made by disturbing the true objects.

The queries come in groups that can't see each other. A group holds each object twice:
slightly disturbed, to be restored, and then strongly disturbed, to be rejected.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import repeat
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rsdet_reference.models.detr.coder import BoxCoder, Target
from rsdet_reference.models.detr.matcher import Match

RELABELLED_SHARE = 0.25  # RT-DETR's label noise of 0.5 redraws half of that share
_ORDINARY, _SPARE = -1, -2  # as groups


class NoisyQueries(NamedTuple):
    labels: Tensor  # (B, N); slots beyond an image's objects have the label `num_classes`
    boxes: Tensor  # (B, N, the coder's size)
    group: Tensor  # (N,)
    matches: list[Match]  # the queries to be restored, and their objects

    def inputs(self, ordinary: int, before: int = 0, after: int = 0) -> list[Tensor]:
        """Their labels and boxes, and the groups of these and the `ordinary` queries that follow.

        Spare queries come `before` and `after` all those, and change nothing for them.
        """
        groups = F.pad(self.group, (0, ordinary), value=_ORDINARY)
        groups = F.pad(groups, (before, after), value=_SPARE)
        return [F.pad(self.labels, (before, 0)), F.pad(self.boxes, (0, 0, before, 0)), groups]


def visibility(groups: Tensor) -> Tensor:
    """The attention mask. A query sees its own group and the ordinary queries."""
    return (groups[:, None] == groups) | (groups == _ORDINARY)


def make_noisy_queries(
    targets: Sequence[Target], coder: BoxCoder, num_classes: int, pairs: int
) -> NoisyQueries:
    labels = pad_sequence([t.labels for t in targets], batch_first=True, padding_value=num_classes)
    boxes = pad_sequence([t.boxes for t in targets], batch_first=True)
    slots = labels.shape[1]
    groups = max(1, pairs // slots) if slots and pairs else 0
    labels, boxes = labels.repeat(1, 2 * groups), boxes.repeat(1, 2 * groups, 1)
    half = torch.arange(2 * groups * slots, device=labels.device) // max(1, slots)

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
