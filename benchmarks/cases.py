"""What is measured: the blocks by job, and then at their shapes in the papers' models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import rsdet_blocks as blocks
from rsdet_blocks import C3K2, CondConvDownsample, ConvNormAct, DenseBlock, Res2Unit
from rsdet_blocks.catalog import BLOCKS
from rsdet_blocks.rep_fusion import RepFusion
from rsdet_blocks.squash import OnChannels
from rsdet_reference import build_model
from rsdet_reference.models.yolo.layers import C3, Bottleneck

WIDTH, QUERIES = 256, 300
Layers = dict[str, Callable[[], nn.Module]]


@dataclass(frozen=True)
class Group:
    """Layers that take the same input. The first is the baseline, if they do the same work."""

    shape: tuple[int, ...]  # of one input, without the batch
    layers: Layers
    whole_models: bool = False
    job: str = ""
    compared: bool = True


class OnQueries(nn.Module):
    """Calls a part of a DETR with one map, from which `call` makes its other arguments."""

    def __init__(self, part: nn.Module, call: Callable[[Any, Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.part, self.call = part, call
        self.boxes: Tensor
        self.register_buffer("boxes", torch.rand(1, QUERIES, 4) * torch.tensor([1, 1, 0.1, 0.1]))

    def forward(self, x: Tensor) -> Tensor:
        return self.call(self.part, x, self.boxes.expand(x.shape[0], -1, -1))


def _attend(part: Any, x: Tensor, boxes: Tensor) -> Tensor:
    return part(x[:, None, :, 0, 0].expand(-1, QUERIES, -1), boxes, [x])


def by_job(size: int) -> list[Group]:
    """Every public block on one map, after torch's own layer for that job."""
    shape = (WIDTH, size // 16, size // 16)
    static = partial(ConvNormAct, WIDTH, kernel_size=3)
    jobs: dict[str, Layers] = {
        "upsampling": {"nearest": partial(nn.Upsample, scale_factor=2)},
        "downsampling": {"strided conv": partial(static, stride=2)},
        "context": {},
        "fusion": {},
        "norms": {"LayerNorm": partial(nn.LayerNorm, WIDTH)},
        "convolutions": {"3×3 conv": partial(nn.Conv2d, WIDTH, WIDTH, 3, padding=1)},
    }
    groups = {
        job: Group(
            (shape[1] ** 2, WIDTH) if job == "norms" else shape, own, job=job, compared=bool(own)
        )
        for job, own in jobs.items()
    }
    kind: Any
    for name, kind in BLOCKS.items():
        if kind is not ConvNormAct and not issubclass(kind, OnChannels):
            jobs[kind.job][name] = partial(kind, WIDTH)
    jobs["downsampling"]["CondConvDownsample, factorized"] = partial(
        CondConvDownsample, WIDTH, factorized=True
    )
    parts: Layers = {
        "AIFI": partial(blocks.AIFI, WIDTH),
        "DeformableAttention": lambda: OnQueries(
            blocks.DeformableAttention(WIDTH, levels=1), _attend
        ),
        "DetailMap": lambda: OnQueries(
            blocks.DetailMap(WIDTH, WIDTH), lambda part, x, _: part(x, x[:, :, ::2, ::2])
        ),
        "CloseLook": lambda: OnQueries(
            blocks.CloseLook(WIDTH), lambda part, x, boxes: part(boxes, x[:, :16])
        ),
        "OverlapHint": lambda: OnQueries(
            blocks.OverlapHint(WIDTH), lambda part, _, boxes: part(boxes)
        ),
    }
    return [*groups.values(), Group(shape, parts, job="detection parts", compared=False)]


def groups(size: int) -> list[Group]:
    def maps(channels: int, *strides: int) -> list[tuple[int, ...]]:
        return [(channels, size // stride, size // stride) for stride in strides]

    fusions: Layers = {
        "RepVGG fusion": partial(RepFusion, 512, 256),
        "C3K2": partial(C3K2, 512, 256, num_blocks=1),
    }
    return [
        *by_job(size),
        *(Group(shape, fusions) for shape in maps(512, 8, 16, 32)),
        *(_units(*maps(8 * stride, stride)) for stride in (4, 8, 16, 32)),
        *(_necks(maps(32 * stride, stride)[0], 16 * stride) for stride in (4, 8, 16)),  # top-down
        *(_necks(maps(16 * stride, stride)[0], 16 * stride) for stride in (8, 16, 32)),  # bottom-up
        _models(size, "rtdetr-r18", "orsso-detr", "orsso-detr-nano"),
        _models(size, "yolov5s", "i-yolo-v5"),
    ]


def _units(shape: tuple[int, ...]) -> Group:
    baseline = partial(Bottleneck, shape[0], shortcut=True)
    return Group(shape, {"bottleneck": baseline, "Res2Unit": partial(Res2Unit, shape[0])})


def _necks(shape: tuple[int, ...], width: int) -> Group:
    def baseline() -> nn.Module:
        return C3(shape[0], width, [Bottleneck(width // 2, shortcut=False)])

    return Group(shape, {"C3": baseline, "DenseBlock": partial(DenseBlock, shape[0], width)})


def _models(size: int, *names: str) -> Group:
    return Group((3, size, size), {name: partial(build_model, name) for name in names}, True)
