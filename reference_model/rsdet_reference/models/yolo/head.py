"""The head, and the meaning of what it gives."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn

from rsdet_reference.models.yolo.anchors import default_anchors
from rsdet_reference.models.yolo.config import WIDTHS, YoloConfig


class Head(nn.Module):
    """For each level, (B, anchors, H, W, 5 + classes) logits: box, objectness, classes."""

    anchors: Tensor

    def __init__(self, config: YoloConfig) -> None:
        super().__init__()
        self.register_buffer("anchors", default_anchors(config.strides))
        self.convs = nn.ModuleDict()
        for stride in config.strides:
            layer = nn.Conv2d(WIDTHS[stride], 3 * (5 + config.num_classes), 1)
            # Start by expecting about eight objects in 640×640 pixels, of any class.
            bias = torch.zeros(3, 5 + config.num_classes)
            bias[:, 4] = math.log(8 / (640 / stride) ** 2)
            bias[:, 5:] = math.log(0.6 / (config.num_classes - 0.99))
            layer.bias = nn.Parameter(bias.flatten())
            self.convs[str(stride)] = layer

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [
            rearrange(layer(x), "b (a k) h w -> b a h w k", a=3)
            for layer, x in zip(self.convs.values(), maps, strict=True)
        ]


def decode_boxes(logits: Tensor, cells: Tensor, anchors: Tensor, stride: int) -> Tensor:
    """Corners in pixels, from four logits and the (x, y) of their cell."""
    shift, scale = (2 * logits.sigmoid()).chunk(2, dim=-1)
    centre = (shift - 0.5 + cells) * stride
    size = (scale**2 * anchors).clamp(min=0.01)  # CIoU divides by the height
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def decode_level(logits: Tensor, anchors: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """(B, N, 4) boxes and (B, N, classes) scores for every anchor of every cell."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    rows, columns = (torch.arange(side, device=logits.device) for side in logits.shape[2:4])
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
    boxes = decode_boxes(logits[..., :4], cells, anchors[:, None, None], stride)
    scores = logits[..., 4:5].sigmoid() * logits[..., 5:].sigmoid()
    return boxes.flatten(1, 3), scores.flatten(1, 3)
