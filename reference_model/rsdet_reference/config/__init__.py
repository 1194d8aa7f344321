"""Every option, declared once. Nothing here needs torch, so that --help is quick."""

from rsdet_reference.config.groups import (
    AblationOptions,
    DataOptions,
    DetectorOptions,
    Format,
    LabelSize,
    MachineOptions,
    Precision,
    ReadingOptions,
    TrainOptions,
    TrustOptions,
    check_sides,
)
from rsdet_reference.config.models import DetrConfig, YoloConfig
from rsdet_reference.config.recipe import Recipe

__all__ = [
    "AblationOptions",
    "DataOptions",
    "DetectorOptions",
    "DetrConfig",
    "Format",
    "LabelSize",
    "MachineOptions",
    "Precision",
    "ReadingOptions",
    "Recipe",
    "TrainOptions",
    "TrustOptions",
    "YoloConfig",
    "check_sides",
]
