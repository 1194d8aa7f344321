"""The detectors, and their weights."""

from rsdet_reference.models.base import DetectionModel
from rsdet_reference.models.presets import build_model

__all__ = ["DetectionModel", "build_model"]
