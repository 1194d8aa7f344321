"""What is measured: each block at its shapes in the models, after the layer that it replaces."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from rsdet_blocks import C3K2, EUCB, FCM, CondConvDownsample, ConvNormAct, DenseBlock, DyT, Res2Unit
from rsdet_blocks.rep_fusion import RepFusion
from rsdet_reference import build_model
from rsdet_reference.models.yolo.layers import C3, Bottleneck


@dataclass(frozen=True)
class Group:
    """Layers that take the same input. Where there are several, the first is the baseline."""

    shape: tuple[int, ...]  # of one input, without the batch
    layers: dict[str, Callable[[], nn.Module]]
    whole_models: bool = False


def groups(size: int) -> list[Group]:
    def maps(channels: int, *strides: int) -> list[tuple[int, ...]]:
        return [(channels, size // stride, size // stride) for stride in strides]

    fusions: dict[str, Callable[[], nn.Module]] = {
        "RepVGG fusion": partial(RepFusion, 512, 256),
        "C3K2": partial(C3K2, 512, 256, num_blocks=1),
    }
    upsamples: dict[str, Callable[[], nn.Module]] = {
        "nearest": partial(nn.Upsample, scale_factor=2),
        "EUCB": partial(EUCB, 256),
    }
    downsamples: dict[str, Callable[[], nn.Module]] = {
        "strided conv": partial(ConvNormAct, 256, kernel_size=3, stride=2),
        "CondConvDownsample": partial(CondConvDownsample, 256),
        "CondConvDownsample, factorized": partial(CondConvDownsample, 256, factorized=True),
    }
    tokens = ((size // 32) ** 2, 256)
    return [
        *(Group(shape, fusions) for shape in maps(512, 8, 16, 32)),
        *(Group(shape, {"FCM": partial(FCM, 256)}) for shape in maps(256, 8, 16)),
        *(Group(shape, upsamples) for shape in maps(256, 16, 32)),
        *(Group(shape, downsamples) for shape in maps(256, 8, 16)),
        Group(tokens, {"LayerNorm": partial(nn.LayerNorm, 256), "DyT": partial(DyT, 256)}),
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
