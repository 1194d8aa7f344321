"""Each block beside what its users have today, at the shapes that ORSSO-DETR gives it."""

import copy
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import plain
import torch
from contest import Bench, Call, Contest, channels_last, flops_of, inference, training
from torch import nn

from rsdet_blocks import C3K2, EUCB, FCM, CondConv2d, DyT, fuse, use_kernels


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


def exported_cond_conv(bench: Bench) -> Iterator[Contest]:
    """timm's layer exports only with a fixed batch size."""
    if bench.cuda or not bench.has("timm", "onnx", "onnxscript", "onnxruntime"):
        return
    for width, size, groups in ((64, 3, 1), (128, 7, 128)):
        x = bench.random(2, width, bench.size // 16, bench.size // 16)
        ours = CondConv2d(width, kernel_size=size, groups=groups)
        calls = {
            "timm": _in_onnx_runtime(plain.CondConv2d(width, size, groups=groups), x, None),
            "ours": _in_onnx_runtime(ours, x, None),
            "ours, free batch": _in_onnx_runtime(ours, x, ({0: torch.export.Dim("batch")},)),
        }
        name = f"CondConv, {'depthwise ' * (groups > 1)}{size}×{size}, {_shape(x)}"
        yield Contest(name, calls, flops_of(inference(ours, x)), 0, {"ours": 0.83}, repeats=41)


def _in_onnx_runtime(layer: nn.Module, x: torch.Tensor, free: Any) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    program: Any = torch.onnx.export(
        layer.eval(), (x,), dynamic_shapes=free, dynamo=True, verbose=False
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return partial(session.run, None, {"x": x.numpy()})


def dyt(bench: Bench) -> Iterator[Contest]:
    """At AIFI's tokens, and at many more."""
    many = (bench.size**2 // 8, 2048) if bench.cuda else (21 * (bench.size // 32) ** 2, 256)
    for rows, width in (((bench.size // 32) ** 2, 256), many):
        x = bench.random(1, rows, width) * 4 - 2
        layers = {"plain": plain.DyT(width), "LayerNorm": nn.LayerNorm(width)}
        layers["ours"] = DyT(width)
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
