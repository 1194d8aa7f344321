"""Overfit four images with a timm backbone, ORSSO-DETR's encoder and torchvision's FCOS head."""

import argparse

import timm
import torch
from handful import Handful, overfit
from torch import Tensor, nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator

from rsdet_blocks import HybridEncoder
from rsdet_reference import Detections


class Pyramid(nn.Module):
    """A backbone as torchvision wants it: named maps of one width, `out_channels`."""

    def __init__(self, pretrained: bool, out_channels: int = 64) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.body = timm.create_model(
            "resnet18.a1_in1k", pretrained, features_only=True, out_indices=(2, 3, 4)
        )
        self.neck = HybridEncoder(self.body.feature_info.channels(), out_channels)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {str(level): x for level, x in enumerate(self.neck(self.body(images)))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset that rsdet reads")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--random", action="store_true", help="download no ImageNet weights")
    options = parser.parse_args()

    torch.manual_seed(0)
    data = Handful(options.data, options.size)
    model = FCOS(
        Pyramid(pretrained=not options.random),
        data.num_classes,
        min_size=options.size,
        anchor_generator=AnchorGenerator(((8,), (16,), (32,)), ((1.0,),) * 3),
    )
    images = list(data.images)
    targets = [{"boxes": own.boxes, "labels": own.labels} for own in data.objects]
    overfit(model, lambda: sum(model(images, targets).values()), options.steps, lr=1e-3)
    with torch.no_grad():
        data.report([Detections(**found) for found in model(images)])


if __name__ == "__main__":
    main()
