"""Using a trained model."""

from rsdet_reference.imagery.drawing import draw_detections
from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.predict import predict_files
from rsdet_reference.inference.scanning import scan

__all__ = ["Detector", "draw_detections", "predict_files", "scan"]
