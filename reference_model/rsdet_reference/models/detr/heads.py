"""The heads that query selection and the decoder share."""

from torch import nn

from rsdet_blocks.transformer import MLP


def class_head(width: int, num_classes: int) -> nn.Linear:
    head = nn.Linear(width, num_classes)
    nn.init.constant_(head.bias, -4.6)  # a score of 1%, since most queries find nothing
    return head


def box_head(width: int, size: int) -> MLP:
    """Gives the steps that a coder moves a box by. It starts by changing nothing."""
    head = MLP(width, width, width, size)
    for parameter in head.layers[-1].parameters():
        nn.init.zeros_(parameter)
    return head
