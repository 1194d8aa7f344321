"""Using a trained model."""

from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.drawing import draw_detections
from rsdet_reference.inference.predict import predict_files

__all__ = ["Detector", "draw_detections", "predict_files"]
