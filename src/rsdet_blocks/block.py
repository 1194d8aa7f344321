"""What every convolutional block has in common."""

from typing import TypedDict

import torch
from torch import Tensor, nn

from rsdet_blocks.checks import check_feature_map, check_int

Device = torch.device | str | None


class Placement(TypedDict):
    """Where new parameters go: torch's `device` and `dtype` arguments."""

    device: Device
    dtype: torch.dtype | None


class Fusable(nn.Module):
    """A module that has a cheaper form for inference, and accepts any memory layout."""

    fused = False
    keeps_layout = False  # `fuse` sets this where the output goes to other people's code

    def fuse_own_layers(self) -> None:
        """Rewrite the layers held directly. `fuse` calls this once, on a copy, children first."""

    def match_layout(self, y: Tensor, x: Tensor) -> Tensor:
        """Channels-last weights give channels-last results, on which a later `view` would fail."""
        return y.contiguous() if self.keeps_layout and not is_channels_last(x) else y


class Block(Fusable):
    """A layer from one (batch, in_channels, height, width) map to one of out_channels."""

    def __init__(self, in_channels: int, out_channels: int | None) -> None:
        super().__init__()
        self.in_channels = check_int("in_channels", in_channels)
        self.out_channels = check_int(
            "out_channels", in_channels if out_channels is None else out_channels
        )

    def check_input(self, x: Tensor) -> None:
        check_feature_map(self, x, self.in_channels)

    def reset_parameters(self) -> None:
        """Draw new starting weights, as needed after `to_empty` on a block built on "meta"."""
        for child in self.children():
            _reset(child)


def is_channels_last(x: Tensor) -> bool:
    """True for slices of a channels-last map too, and False where the layouts coincide."""
    return x.stride(1) == 1 and not x.is_contiguous()


def _reset(module: nn.Module) -> None:
    reset = getattr(module, "reset_parameters", None)
    if reset is not None:
        reset()
    else:
        for child in module.children():
            _reset(child)
