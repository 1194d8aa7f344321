"""Any timm model with a feature pyramid, as a backbone."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d
from timm.models.convnext import ConvNeXtBlock
from timm.models.mobilenetv3 import MobileNetV3Features
from torch import Tensor, nn

from rsdet_blocks.checks import in_a_graph
from rsdet_blocks.folding import fold_norm
from rsdet_reference.errors import InputError

# timm's layers in which, for certain, a convolution is read by its norm and by nothing else.
_NUMBERED = {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3"}
_NORMS_AFTER = {
    "BasicBlock": _NUMBERED,
    "Bottleneck": _NUMBERED,
    "ConvBnAct": {"conv": "bn1"},
    "ConvNormAct": {"conv": "bn"},
    "MobileNetV3Features": {"conv_stem": "bn1"},
}


def has_timm_weights(name: str) -> bool:
    tagged = timm.list_pretrained()
    return name in tagged or any(known.startswith(f"{name}.") for known in tagged)


class ChannelsLastGELU(nn.Module):
    """A CPU's fast kernel takes only contiguous tensors, which this view of such a map is."""

    def forward(self, x: Tensor) -> Tensor:
        if in_a_graph(x) or x.is_contiguous():
            return F.gelu(x)
        return F.gelu(x.movedim(1, -1)).movedim(-1, 1)


class TimmBackbone(nn.Module):
    """Images in 0..1 to a map for each stride, normalised as the weights were trained."""

    net: Any  # timm has several classes for this
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        in_channels: int = 3,
        strides: Sequence[int] = (8, 16, 32),
        *,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.strides, listed = tuple(strides), ", ".join(map(str, strides[:-1]))
        unsuitable = InputError(
            f"{name} is no timm model with channels-first maps at strides {listed} and "
            f"{strides[-1]}; choose a convolutional one, such as resnet18.a1_in1k"
        )
        if ":" in name or not timm.is_model(name):  # a prefix would make timm fetch the config
            raise unsuitable
        try:
            with torch.device("meta"):
                probe: Any = timm.create_model(name, features_only=True)
            levels = [probe.feature_info.reduction().index(stride) for stride in strides]
        except (RuntimeError, ValueError) as error:
            raise unsuitable from error
        self.net = timm.create_model(
            name, pretrained, features_only=True, out_indices=levels, in_chans=in_channels
        )
        if getattr(self.net, "output_fmt", "NCHW") != "NCHW":
            raise unsuitable
        if isinstance(self.net, MobileNetV3Features):  # it would also run the stages after those
            del self.net.blocks[self.net.feature_info.get("stage")[-1] :]

        for block in self._convnext_blocks():
            if block.use_conv_mlp and type(block.mlp.act).__name__ == "GELU":
                block.mlp.act = ChannelsLastGELU()

        self.channels = tuple(self.net.feature_info.channels())
        for statistic in ("mean", "std"):
            values = torch.tensor(self.net.pretrained_cfg[statistic])
            self.register_buffer(statistic, values[torch.arange(in_channels) % 3, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.net((images - self.mean) / self.std)

    def _convnext_blocks(self) -> list[Any]:
        return [part for part in self.modules() if type(part) is ConvNeXtBlock]

    def fuse_layers(self) -> None:
        for block in self._convnext_blocks():
            if block.gamma is not None:  # the layer scale joins the last linear layer
                last, gamma, block.gamma = block.mlp.fc2, block.gamma, None
                last.weight.mul_(gamma.view(-1, *[1] * (last.weight.ndim - 1)))
                if last.bias is not None:
                    last.bias.mul_(gamma)
        parts = [part for part in self.modules() if type(part).__module__.startswith("timm.")]
        pairs = {part: _NORMS_AFTER.get(type(part).__name__, {}) for part in parts}
        if _NUMBERED in pairs.values():  # a ResNet, whose stem is named like its blocks
            pairs[self.net] = _NUMBERED
        for holder, names in pairs.items():
            for conv_name, norm_name in names.items():
                if isinstance(conv := getattr(holder, conv_name, None), nn.Conv2d):
                    conv, rest = _folded(conv, holder.get_submodule(norm_name))
                    holder.add_module(conv_name, conv)
                    holder.add_module(norm_name, rest)


def _folded(conv: nn.Conv2d, norm: nn.Module) -> tuple[nn.Module, nn.Module]:
    """The convolution with the norm's work, and what is left of the norm."""
    if type(norm) is not BatchNormAct2d or norm._forward_hooks:
        return fold_norm(conv, norm)
    bare = nn.BatchNorm2d(norm.num_features, norm.eps, device="meta").eval()
    bare.load_state_dict(norm.state_dict(), strict=False, assign=True)
    folded, rest = fold_norm(conv, bare)
    return (conv, norm) if rest is bare else (folded, norm.act)
