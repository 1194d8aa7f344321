"""Any timm model with a feature pyramid, as a backbone."""

from typing import Any

import timm
import torch
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from rsdet_blocks.fast.folding import fold_norm
from rsdet_blocks.fast.rules import rule_for
from rsdet_reference.errors import InputError

STRIDES = (8, 16, 32)


def has_timm_weights(name: str) -> bool:
    tagged = timm.list_pretrained()
    return name in tagged or any(known.startswith(f"{name}.") for known in tagged)


class TimmBackbone(nn.Module):
    """Images in 0..1 to maps at strides 8, 16 and 32, normalised as the weights were trained."""

    net: Any  # timm has several classes for this
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, in_channels: int = 3, *, pretrained: bool = False) -> None:
        super().__init__()
        unsuitable = InputError(
            f"{name} is no timm model with channels-first maps at strides 8, 16 and 32; "
            "choose a convolutional one, such as resnet18.a1_in1k"
        )
        if ":" in name or not timm.is_model(name):  # a prefix would make timm fetch the config
            raise unsuitable
        try:
            with torch.device("meta"):
                probe: Any = timm.create_model(name, features_only=True)
            levels = [probe.feature_info.reduction().index(stride) for stride in STRIDES]
        except (RuntimeError, ValueError) as error:
            raise unsuitable from error
        self.net = timm.create_model(
            name, pretrained, features_only=True, out_indices=levels, in_chans=in_channels
        )
        if getattr(self.net, "output_fmt", "NCHW") != "NCHW":
            raise unsuitable

        self.channels = tuple(self.net.feature_info.channels())
        for statistic in ("mean", "std"):
            values = torch.tensor(self.net.pretrained_cfg[statistic])
            self.register_buffer(statistic, values[torch.arange(in_channels) % 3, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.net((images - self.mean) / self.std)


@rule_for(TimmBackbone)
def _fold_norms(backbone: TimmBackbone) -> None:
    # In timm's ResNets, and only there for certain, `bn2` reads `conv2` and nothing else does.
    blocks = [part for part in backbone.modules() if type(part) in (BasicBlock, Bottleneck)]
    for holder in [backbone.net, *blocks] if blocks else []:
        for number in "123":
            conv = getattr(holder, f"conv{number}", None)
            if type(conv) is nn.Conv2d:
                conv, norm = fold_norm(conv, holder.get_submodule(f"bn{number}"))
                holder.add_module(f"conv{number}", conv)
                holder.add_module(f"bn{number}", norm)
