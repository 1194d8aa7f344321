"""EUCB that shuffles its weights in place of the map."""

import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.eucb import EUCB, shuffle


class FastEUCB(EUCB):
    def mix(self, y: Tensor) -> Tensor:
        return F.conv2d(y, unshuffled_weight(self), self.pointwise.bias)


def unshuffled_weight(block: EUCB) -> Tensor:
    """Shuffling a map equals unshuffling the columns of the dense layer that reads it."""
    return shuffle(block.pointwise.weight, block.pointwise.in_channels // block.shuffle_groups)


def fold_shuffle(block: EUCB) -> None:
    """Move the shuffle into the weights for good."""
    block.pointwise.weight.data = unshuffled_weight(block).detach()
    block.shuffle_groups = 1
