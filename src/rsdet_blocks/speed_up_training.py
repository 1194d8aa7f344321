"""A whole model, readied for training on a CPU."""

from typing import Any, TypeVar

import torch
from torch import nn

from rsdet_blocks.conv import Conv2d
from rsdet_blocks.hosts import ultralytics_edits
from rsdet_blocks.surgery import is_exactly, replace_modules

Module = TypeVar("Module", bound=nn.Module)


def speed_up_training(module: Module) -> Module:
    """Make the weights channels-last, and give `nn.Conv2d` layers a faster gradient on a CPU.

    This is for the layers around our blocks as much as for those inside them. They are replaced in
    place, and keep their parameters. If `module` is itself a convolution, use the result. Outputs
    become channels-last, so code that calls `view` on them needs `reshape`.

    >>> conv, x = nn.Conv2d(8, 8, 7, groups=8), torch.randn(2, 8, 9, 9)
    >>> torch.allclose(conv(x), speed_up_training(conv)(x), atol=1e-5)
    True
    """
    if edits := ultralytics_edits(module):
        edits.note(module, "speed_up_training")
    return replace_modules(module.to(memory_format=torch.channels_last), _faster)


def _faster(old: Any) -> nn.Module | None:
    if not is_exactly(old, nn.Conv2d) or old.kernel_size == (1, 1):
        return None
    if old.padding_mode != "zeros" or isinstance(old.padding, str):
        return None
    geometry = old.kernel_size, old.stride, old.padding, old.dilation, old.groups
    new = Conv2d(old.in_channels, old.out_channels, *geometry, device="meta")
    new.weight, new.bias = old.weight, old.bias
    return new.train(old.training)
