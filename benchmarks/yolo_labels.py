"""Writing an image's objects as a YOLO label file."""

from pathlib import Path

import torch
from torchvision.ops import box_convert

from rsdet_reference.boxes import Objects
from rsdet_reference.imagery import Shape


def write_labels(file: Path, objects: Objects, shape: Shape, oriented: bool = False) -> None:
    own = objects.rescaled(shape, (1, 1))
    if oriented:
        shapes = own.outlines().flatten(1).clamp(0, 1)
    else:
        shapes = box_convert(own.boxes.clamp(0, 1), "xyxy", "cxcywh")
    rows = torch.cat([own.labels[:, None], shapes], dim=1).tolist()
    file.write_text("\n".join(" ".join(f"{value:g}" for value in row) for row in rows))
