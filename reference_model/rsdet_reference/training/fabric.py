"""Lightning Fabric, set up for a device and a precision."""

from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision

from rsdet_reference.config import Precision


class ExactInputs(MixedPrecision):
    """Autocast alone. Fabric would also cast the true boxes, in bf16 to steps of 4 pixels."""

    def convert_input(self, data: Any) -> Any:
        return data


def make_fabric(device: torch.device, precision: Precision | None) -> Fabric:
    if device.type == "cuda" and precision is None:
        native_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
        precision = "bf16-mixed" if native_bf16 else "16-mixed"
    plugin = None
    if precision is not None and precision != "32-true":
        scaler = torch.amp.GradScaler(device.type) if precision == "16-mixed" else None
        plugin = ExactInputs(precision, device.type, scaler)
    devices = [device.index or 0] if device.type == "cuda" else 1
    return Fabric(accelerator=device.type, devices=devices, plugins=plugin)
