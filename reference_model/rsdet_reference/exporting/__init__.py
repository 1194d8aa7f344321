"""Writing a trained model for ONNX Runtime or OpenVINO."""

from rsdet_reference.exporting.exporter import export

__all__ = ["export"]
