"""Layers for finding small objects in aerial and satellite images."""

from rsdet_blocks.aifi import AIFI
from rsdet_blocks.c3k2 import C3K2
from rsdet_blocks.caa import CAA
from rsdet_blocks.carafe import CARAFE
from rsdet_blocks.close_look import CloseLook, DetailMap
from rsdet_blocks.cond_conv import CondConv2d
from rsdet_blocks.cond_conv_downsample import CondConvDownsample
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.deformable_attention import DeformableAttention
from rsdet_blocks.dense_block import DenseBlock
from rsdet_blocks.derf import Derf, Derf2d
from rsdet_blocks.dysample import DySample
from rsdet_blocks.dyt import DyT, DyT2d
from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fcm import FCM
from rsdet_blocks.fuse import fuse
from rsdet_blocks.hybrid_encoder import HybridEncoder
from rsdet_blocks.insert import insert
from rsdet_blocks.lsk import LSK
from rsdet_blocks.mkp import MKP
from rsdet_blocks.overlap_hint import OverlapHint
from rsdet_blocks.replace_layernorm import replace_layernorm
from rsdet_blocks.res2_unit import Res2Unit
from rsdet_blocks.spd_conv import SPDConv
from rsdet_blocks.speed_up_training import speed_up_training
from rsdet_blocks.strip_conv import StripConv
from rsdet_blocks.use_kernels import use_kernels

__all__ = [
    "AIFI",
    "C3K2",
    "CAA",
    "CARAFE",
    "EUCB",
    "FCM",
    "LSK",
    "MKP",
    "CloseLook",
    "CondConv2d",
    "CondConvDownsample",
    "ConvNormAct",
    "DeformableAttention",
    "DenseBlock",
    "Derf",
    "Derf2d",
    "DetailMap",
    "DySample",
    "DyT",
    "DyT2d",
    "HybridEncoder",
    "OverlapHint",
    "Res2Unit",
    "SPDConv",
    "StripConv",
    "fuse",
    "insert",
    "replace_layernorm",
    "speed_up_training",
    "use_kernels",
]
