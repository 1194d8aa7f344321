"""Overfit four images with the RT-DETR of `transformers`, turned into ORSSO-DETR."""

import argparse
from tempfile import TemporaryDirectory

import torch
from handful import Handful, overfit
from torch import nn
from torchvision.ops import box_convert
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

from rsdet_blocks.integrations.transformers import from_pretrained, to_orsso_detr
from rsdet_reference import Detections


def small_rtdetr(num_labels: int) -> RTDetrForObjectDetection:
    backbone = RTDetrResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 64, 128],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=[2, 3, 4],
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=[32, 64, 128],
        encoder_hidden_dim=64,
        encoder_ffn_dim=256,
        d_model=64,
        decoder_in_channels=[64] * 3,
        decoder_ffn_dim=256,
        decoder_layers=2,
        num_queries=50,
        num_denoising=30,
        num_labels=num_labels,
    )
    model = RTDetrForObjectDetection(config)
    for part in model.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.reset_parameters()  # the host draws these scales near 0, which learns slowly
    return model


def fit(model: RTDetrForObjectDetection, data: Handful, steps: int) -> None:
    size = data.images.shape[-1]
    labels = [
        {"boxes": box_convert(own.boxes / size, "xyxy", "cxcywh"), "class_labels": own.labels}
        for own in data.objects
    ]
    overfit(model, lambda: model(data.images, labels=labels).loss, steps, lr=2e-3)


@torch.no_grad()
def report(model: RTDetrForObjectDetection, data: Handful) -> None:
    output = model(data.images)
    boxes = box_convert(output.pred_boxes, "cxcywh", "xyxy") * data.images.shape[-1]
    data.report(list(map(Detections, boxes, *output.logits.sigmoid().max(dim=-1))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset that rsdet reads")
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--size", type=int, default=224)
    options = parser.parse_args()

    torch.manual_seed(0)
    data = Handful(options.data, options.size)
    model = small_rtdetr(data.num_classes)
    to_orsso_detr(model)
    fit(model, data, options.steps)
    with TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        report(from_pretrained(folder), data)


if __name__ == "__main__":
    main()
