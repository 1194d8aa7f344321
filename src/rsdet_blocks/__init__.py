"""Layers for finding small objects in aerial and satellite images."""

from rsdet_blocks.c3k2 import C3K2
from rsdet_blocks.cond_conv import CondConv2d
from rsdet_blocks.cond_conv_downsample import CondConvDownsample
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.dense_block import DenseBlock
from rsdet_blocks.dyt import DyT, DyT2d
from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fcm import FCM
from rsdet_blocks.fuse import fuse
from rsdet_blocks.hybrid_encoder import HybridEncoder
from rsdet_blocks.replace_layernorm import replace_layernorm
from rsdet_blocks.res2_unit import Res2Unit
from rsdet_blocks.speed_up_training import speed_up_training
from rsdet_blocks.use_kernels import use_kernels

__all__ = [
    "C3K2",
    "EUCB",
    "FCM",
    "CondConv2d",
    "CondConvDownsample",
    "ConvNormAct",
    "DenseBlock",
    "DyT",
    "DyT2d",
    "HybridEncoder",
    "Res2Unit",
    "fuse",
    "replace_layernorm",
    "speed_up_training",
    "use_kernels",
]
