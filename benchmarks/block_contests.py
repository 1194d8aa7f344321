"""Each block beside what its users have today, at the shapes that ORSSO-DETR gives it."""

import copy
from collections.abc import Iterator

import plain
import torch
from contest import Bench, Contest, channels_last, flops_of, inference, training
from torch import nn

from rsdet_blocks import C3K2, EUCB, FCM, CondConv2d, DyT, fuse, speed_up_training, use_kernels


def fused_blocks(bench: Bench) -> Iterator[Contest]:
    blocks: list[tuple[nn.Module, nn.Module, tuple[int, ...], float]] = [
        (FCM(256), plain.FCM(256), (8, 16), 1.7),
        (EUCB(256), plain.EUCB(256), (16, 32), 1.8),
        (C3K2(512, 256, num_blocks=1), plain.C3K2(512, 256, 1), (8, 16, 32), 1.3),
    ]
    for block, rival, strides, target in blocks:
        name, fused, rival = type(block).__name__, fuse(bench.placed(block)), bench.placed(rival)
        for side in (bench.size // stride for stride in strides):
            x = bench.random(16 if bench.cuda else 1, 512 if name == "C3K2" else 256, side, side)
            calls = {
                "plain": inference(rival, x),
                "plain, channels-last": inference(
                    channels_last(copy.deepcopy(rival)), channels_last(x)
                ),
                "ours, default layout": inference(fused, x),
                "ours": inference(channels_last(copy.deepcopy(fused)), channels_last(x)),
            }
            targets = {} if bench.cuda else {"ours": target}
            if bench.cuda and name != "C3K2" and bench.has("triton"):
                calls["ours, Triton"] = inference(
                    use_kernels(channels_last(copy.deepcopy(fused))), channels_last(x)
                )
                targets["ours, Triton"] = 2
            flops = flops_of(inference(block, x))
            yield Contest(f"{name}, {_shape(x)}", calls, flops, 2 * x.nbytes, targets)


def fcm_training(bench: Bench) -> Iterator[Contest]:
    if bench.cuda and bench.has("triton"):
        x = bench.random(16, 256, bench.size // 8, bench.size // 8)
        rival, block = (bench.placed(kind(256)).train() for kind in (plain.FCM, FCM))
        calls = {
            "plain": training(rival, x),
            "ours": training(channels_last(block), channels_last(x)),
            "ours, Triton": training(use_kernels(copy.deepcopy(block)), channels_last(x)),
        }
        yield Contest(f"FCM, {_shape(x)}, training", calls, 3 * flops_of(inference(block, x)))


def cond_conv(bench: Bench) -> Iterator[Contest]:
    rival = bench.placed(plain.CondConv2d(256, stride=2)) if bench.has("timm") else None
    ours = bench.placed(CondConv2d(256, stride=2))
    fast = speed_up_training(copy.deepcopy(ours))
    for batch in (1, 4, 16):
        x = bench.random(batch, 256, bench.size // 8, bench.size // 8)
        for mode in (inference, training):
            calls, targets = {}, {}
            if rival:
                calls["timm"] = mode(rival, x)
                calls["timm, channels-last"] = mode(rival, channels_last(x))
                targets["ours"] = 1.3 if batch == 4 else 1
            calls["ours, plain"] = mode(ours, x)
            calls["ours"] = mode(fast, channels_last(x))
            flops = flops_of(inference(ours, x)) * (3 if mode is training else 1)
            name = f"CondConv, {_shape(x)}, {mode.__name__}"
            yield Contest(name, calls, flops, 0, targets, repeats=max(5, 28 // batch))


def dyt(bench: Bench) -> Iterator[Contest]:
    """At AIFI's tokens, and at many more."""
    many = (bench.size**2 // 8, 2048) if bench.cuda else (21 * (bench.size // 32) ** 2, 256)
    for rows, width in (((bench.size // 32) ** 2, 256), many):
        x = bench.random(1, rows, width) * 4 - 2
        layers = {"plain": plain.DyT(width), "LayerNorm": nn.LayerNorm(width)}
        layers["ours"] = speed_up_training(DyT(width))
        if bench.cuda and bench.has("triton"):
            layers["ours, Triton"] = use_kernels(DyT(width))
            layers["plain, compiled"] = torch.compile(plain.DyT(width), dynamic=False)  # type: ignore[assignment]
        if bench.cuda and bench.has("liger_kernel"):
            from liger_kernel.transformers import LigerDyT

            layers["Liger-Kernel"] = LigerDyT(width)
        for mode, passes in ((inference, 2), (training, 5))[: 1 + bench.cuda]:
            calls = {name: mode(bench.placed(layer), x) for name, layer in layers.items()}
            name, targets = (
                f"DyT, {_shape(x)}, {mode.__name__}",
                {} if bench.cuda else {"ours": 2.0},
            )
            if "ours, Triton" in calls:  # its real targets are its floor, and its other rivals
                targets = {"ours, Triton": 1}
            yield Contest(name, calls, 0, passes * x.nbytes, targets, 101, in_a_row=10)


def _shape(x: torch.Tensor) -> str:
    return "×".join(map(str, x.shape))
