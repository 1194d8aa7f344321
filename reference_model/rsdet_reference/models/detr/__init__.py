"""RT-DETR, and ORSSO-DETR as six switches on its encoder."""

import sys

import rsdet_blocks

# Pickled models name these parts by the modules that they had here.
for _old, _part in {
    "close_look": rsdet_blocks.CloseLook,
    "deformable": rsdet_blocks.DeformableAttention,
    "overlap_hint": rsdet_blocks.OverlapHint,
}.items():
    sys.modules[f"{__name__}.{_old}"] = sys.modules[_part.__module__]
