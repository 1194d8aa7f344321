"""Pickles tiny blocks with random weights, each with an input and its output.

Run it with a release on PYTHONPATH, as `python write.py 30cbad3.xz`, and never write a file again.
"""

import lzma
import pickle
import sys

import torch
from torch import nn

import rsdet_blocks as blocks
from rsdet_reference import build_model


def models():
    maps = [torch.rand(2, 4, side, side) for side in (5, 3)]
    chain = nn.Sequential(
        blocks.ConvNormAct(4, 4, 3),
        blocks.C3K2(4, num_blocks=1),
        blocks.FCM(4),
        blocks.CondConvDownsample(4),
        blocks.EUCB(4, shuffle_groups=2),
        blocks.CondConv2d(4, groups=2, bias=True),
        blocks.DyT2d(4),
        blocks.Res2Unit(4, scales=2),
        blocks.DenseBlock(4, num_layers=1),
        blocks.EUCB(4, kernel_size=5),
        blocks.DyT(12),
    )
    yield "blocks", chain, maps[0]
    yield "encoder", blocks.HybridEncoder([4, 4], 4, feedforward=4), maps
    yield "RepVGG encoder", blocks.HybridEncoder([4, 4], 4, c3k2=False, feedforward=4), maps
    sizes = {"backbone_widths": (2,) * 4, "width": 4, "heads": 1, "feedforward": 4, "queries": 3}
    images = torch.randint(2, (1, 3, 64, 64)).float()
    yield "detector", build_model("orsso-detr-nano", 2, decoder_layers=1, **sizes), images
    if hasattr(blocks, "speed_up_training"):
        gated = nn.Sequential(blocks.FCM(4, residual=True), blocks.EUCB(4, residual=True))
        yield "residual blocks", gated, maps[0]
        own = {"backbone": None, "close_look": False, "strides": (8, 16, 32), "decoder_layers": 1}
        aerial = build_model("aerial-detr-light", 2, **own | sizes)
        yield "aerial detector", aerial, images


def sped_up(model):
    if hasattr(blocks, "speed_up_training"):
        return blocks.speed_up_training(model)
    from rsdet_blocks.convolve import lay_out_for_training

    lay_out_for_training(model)
    return model


@torch.no_grad()
def write(path):
    torch.manual_seed(0)
    stored = {}
    for name, model, x in models():
        for key, tensor in model.named_parameters():  # few distinct values, which compress well
            scale = tensor.ndim == 1 and not key.endswith("bias")
            tensor.copy_(torch.randint(-4, 5, tensor.shape) / 8 + scale)
        for norm in (part for part in model.modules() if isinstance(part, nn.BatchNorm2d)):
            norm.momentum = 1  # with the input's own statistics, it reaches the output
        model.train()(x)
        forms = {"plain": model.eval(), "fused": blocks.fuse(model)}
        forms["sped up"] = sped_up(pickle.loads(pickle.dumps(model)))
        if name == "blocks":
            forms["with kernels"] = blocks.use_kernels(blocks.fuse(model))
        for form, version in forms.items():
            stored[f"{name}, {form}"] = pickle.dumps(version, 2), x, [*version(x)]
    with lzma.open(path, "wb") as file:
        pickle.dump(stored, file)


if __name__ == "__main__":
    write(sys.argv[1])
