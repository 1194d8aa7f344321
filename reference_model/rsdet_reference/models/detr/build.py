"""From a config to the parts of a DETR."""

from typing import Any

from rsdet_blocks import DetailMap, HybridEncoder
from rsdet_reference.config.models import STAGES
from rsdet_reference.errors import InputError
from rsdet_reference.models.detr.additions import after_stage, on_every_level
from rsdet_reference.models.detr.config import DetrConfig
from rsdet_reference.models.detr.decoder import Decoder
from rsdet_reference.models.detr.model import RTDETR, coder_of
from rsdet_reference.models.detr.resnet import ResNetVd
from rsdet_reference.models.detr.selection import QuerySelection
from rsdet_reference.models.timm_backbone import TimmBackbone

_FUSIONS = ["encoder.top_down", "encoder.bottom_up"]
_NORMS = ["encoder.aifi.attention_norm", "encoder.aifi.feedforward_norm"]
_LAYERS_BY_OPTION = {
    "eucb": ["encoder.upsamples"],
    "dyconv": ["encoder.downsamples.0.mix", "encoder.downsamples.1.mix", "encoder.downsamples"],
    "factorized": ["encoder.downsamples"],
    "c3k2": _FUSIONS,
    "c3k2_blocks": _FUSIONS,
    "fcm": ["encoder.fcms"],
    "dyt": [*(f"{norm}.alpha" for norm in _NORMS), *_NORMS],
    "refine": ["encoder.laterals"],
    "aifi": ["encoder.aifi"],
}
_ENCODER_OPTIONS = (*_LAYERS_BY_OPTION, "heads", "feedforward")
_LAYERS_BY_OPTION |= {
    "head": ["before_head"],
    "overlap_hint": ["decoder.hint"],
    "close_look": ["detail", "decoder.looks"],
    "oriented": ["selection.box_head", "decoder.box_heads"],
}
_DETAIL_STRIDE = 4


def build_detr(config: DetrConfig) -> RTDETR:
    named: Any = config  # by now it holds what its names stand for
    backbone, levels, box_size = _backbone(config), len(config.strides), coder_of(config).size
    options = {name: getattr(config, name) for name in _ENCODER_OPTIONS}
    model = RTDETR(
        config,
        backbone,
        HybridEncoder(backbone.channels[-levels:], config.width, **options),
        QuerySelection(config.width, config.num_classes, levels, box_size),
        Decoder(config, box_size),
    )
    if config.close_look:
        model.detail = DetailMap(backbone.channels[0], config.width)

    # Last, so that all else starts from the same random weights with or without them.
    model.layers_by_option, model.box_loss = dict(_LAYERS_BY_OPTION), named.box_loss or None
    for option, stride in STAGES.items():
        if make := getattr(named, option):
            layer = after_stage(backbone, stride, make, config.in_channels)
            model.layers_by_option[option] = [f"backbone.{layer}.inserted"]
    if config.head:
        model.before_head = on_every_level(named.head, levels, config.width)
    return model


def _backbone(config: DetrConfig) -> ResNetVd | TimmBackbone:
    strides = sorted({*config.strides, *[_DETAIL_STRIDE] * config.close_look})
    if config.backbone:
        return TimmBackbone(config.backbone, config.in_channels, strides)
    if strides != [8, 16, 32]:
        raise InputError(
            "other strides and close_look need a timm backbone, and can't start from a model with "
            "the built-in one; give --init resnet18.a1_in1k, or --model orsso-detr"
        )
    return ResNetVd(config.backbone_widths, config.backbone_depth, config.in_channels)
