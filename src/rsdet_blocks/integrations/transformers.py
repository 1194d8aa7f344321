"""Turning the RT-DETR of `transformers` into ORSSO-DETR.

The host's encoder keeps its own `forward`. All changes live in the layers that it calls.
"""

import copy
import os
from typing import Any

import torch
from torch import Tensor, nn

from rsdet_blocks import C3K2, EUCB, FCM, CondConvDownsample, replace_layernorm

FORMAT_VERSION = 2  # 1 lacks the switch `residual`
# The host's own loader would skip our layers and give a wrong model. It looks this up first, as
# the name of an activation, and so it fails with these words.
_GUARD = "an ORSSO-DETR; load it with rsdet_blocks.integrations.transformers.from_pretrained"


def to_orsso_detr(
    model: Any,
    *,
    eucb: bool = True,
    dyconv: bool = True,
    c3k2: bool | None = None,
    fcm: bool = True,
    dyt: bool | None = None,
    refine: bool | None = None,
    residual: bool = False,
) -> dict[str, str]:
    """Change an `RTDetrForObjectDetection` in place. Do so before making its optimizer.

    All six switches are on by default. With `residual=True` the model keeps its outputs until it
    is trained: EUCB and FCM are residual, and `c3k2`, `dyt` and `refine`, which can't start as
    the old layers, are off unless asked for.

    Returns the layers that start from new weights, each with the reason. All others keep theirs.
    """
    from transformers import RTDetrForObjectDetection

    if not isinstance(model, RTDetrForObjectDetection):
        raise TypeError(f"model must be an RTDetrForObjectDetection, got a {type(model).__name__}")
    config, encoder = model.config, model.model.encoder
    if hasattr(config, "rsdet_blocks"):
        raise ValueError("model is an ORSSO-DETR already")
    lists = ("aifi", "lateral_convs", "fpn_blocks", "downsample_convs", "pan_blocks")
    if not all(hasattr(encoder, name) for name in lists):
        raise RuntimeError("this transformers has another RT-DETR; install 'transformers>=5.27,<6'")

    c3k2, dyt, refine = (not residual if on is None else on for on in (c3k2, dyt, refine))
    like = encoder.lateral_convs[0].conv.weight
    place = {"device": like.device, "dtype": like.dtype}
    width, levels, new = config.encoder_hidden_dim, len(encoder.lateral_convs), {}

    def fusion(blocks: str, step: int) -> nn.Module:
        if not c3k2:
            return getattr(encoder, blocks)[step]
        new[f"{blocks}.{step}.fusion"] = "C3K2 replaces the RepVGG fusion"
        return C3K2(2 * width, width, num_blocks=1, **place)

    for step in range(levels):
        top_down = TopDown(fusion("fpn_blocks", step))
        if eucb:
            mode: Any = "nearest" if residual else "bilinear"
            top_down.upsample = EUCB(width, mode=mode, residual=residual, **place)
            change = "is added to" if residual else "replaces"
            new[f"fpn_blocks.{step}.upsample"] = f"EUCB {change} nearest upsampling"
        if fcm:
            top_down.fcm = FCM(width, residual=residual, **place)
            new[f"fpn_blocks.{step}.fcm"] = "FCM is added"
        encoder.fpn_blocks[step] = top_down

        encoder.pan_blocks[step] = bottom_up = BottomUp(fusion("pan_blocks", step))
        if refine:  # bottom-up, the laterals are met in reverse
            lateral = encoder.lateral_convs[levels - 1 - step]
            lateral.activation = nn.ReLU()
            bottom_up.lateral, encoder.lateral_convs[levels - 1 - step] = lateral, nn.Identity()

        if dyconv:
            static = encoder.downsample_convs[step]
            dynamic = CondConvDownsample(width, factorized=True, **place)
            dynamic.conv, dynamic.norm, dynamic.act = static.conv, static.norm, static.activation
            encoder.downsample_convs[step] = dynamic
            new[f"downsample_convs.{step}.mix"] = "the experts are added, and start as the identity"

    for name in replace_layernorm(encoder, only="aifi") if dyt else []:
        new[f"{name}.alpha"] = "DyT replaces LayerNorm, whose weight and bias it keeps"
    encoder.train(encoder.training)

    shared, config = config, copy.deepcopy(config)  # other models may have been built from it
    for part in model.modules():
        if getattr(part, "config", None) is shared:
            part.config = config
    switches = {"eucb": eucb, "dyconv": dyconv, "c3k2": c3k2, "fcm": fcm, "dyt": dyt}
    config.rsdet_blocks = {
        "format_version": FORMAT_VERSION,
        "switches": switches | {"refine": refine, "residual": residual},
        "activation_function": config.activation_function,
    }
    config.activation_function = _GUARD
    return {f"model.encoder.{name}": reason for name, reason in new.items()}


def from_pretrained(path: str | os.PathLike[str], **options: Any) -> Any:
    """Load what `save_pretrained` wrote of a converted model. `options` go to the host's loader."""
    from transformers import RTDetrForObjectDetection

    def build(model: Any, config: Any) -> None:
        saved = vars(config).pop("rsdet_blocks", None)
        if saved is None:
            raise ValueError(f"{path} is a plain RT-DETR; load it, and then call to_orsso_detr")
        if saved["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} comes from a newer rsdet-blocks; upgrade it")
        config.activation_function = saved["activation_function"]
        RTDetrForObjectDetection.__init__(model, config)
        to_orsso_detr(model, **saved["switches"])

    # The host goes by a class's name and module to pick its loss, and the names in its files.
    attributes = {"__init__": build, "__module__": RTDetrForObjectDetection.__module__}
    loader: Any = type(RTDetrForObjectDetection.__name__, (RTDetrForObjectDetection,), attributes)
    model, report = loader.from_pretrained(path, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"{path} lacks {len(missing)} tensors, such as {missing[0]}")
    model.__class__ = RTDetrForObjectDetection
    return model


class TopDown(nn.Module):
    """Takes [a coarse map after nearest ×2, a fine map], as the host concatenates them."""

    def __init__(self, fusion: nn.Module) -> None:
        super().__init__()
        self.upsample: nn.Module | None = None
        self.fusion = fusion
        self.fcm: nn.Module = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        if self.upsample is not None:
            repeated, fine = x.chunk(2, dim=1)
            x = torch.cat([self.upsample(repeated[:, :, ::2, ::2]), fine], dim=1)
        return self.fcm(self.fusion(x))


class BottomUp(nn.Module):
    """Takes [a downsampled map, a coarse map], as the host concatenates them."""

    def __init__(self, fusion: nn.Module) -> None:
        super().__init__()
        self.lateral: nn.Module | None = None
        self.fusion = fusion

    def forward(self, x: Tensor) -> Tensor:
        if self.lateral is not None:
            downsampled, coarse = x.chunk(2, dim=1)
            x = torch.cat([downsampled, self.lateral(coarse)], dim=1)
        return self.fusion(x)
