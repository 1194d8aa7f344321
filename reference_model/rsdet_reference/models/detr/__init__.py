"""RT-DETR, and ORSSO-DETR as six switches on its encoder."""

from rsdet_reference.models.detr import fused  # noqa: F401  (it tells `fuse` about the model)
