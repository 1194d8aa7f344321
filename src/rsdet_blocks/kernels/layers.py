"""The blocks with a part of their work in Triton, for `use_kernels` to swap in."""

import os

import torch
from torch import Tensor, nn

from rsdet_blocks.dyt import DyT, DyT2d
from rsdet_blocks.eucb import EUCB
from rsdet_blocks.fast.dyt import FastDyT, FastDyT2d
from rsdet_blocks.fast.folding import is_linear
from rsdet_blocks.fast.swapping import is_channels_last
from rsdet_blocks.fcm import FCM
from rsdet_blocks.kernels.dyt import dynamic_tanh
from rsdet_blocks.kernels.eucb import upsample_depthwise_relu
from rsdet_blocks.kernels.fcm import gated_sum

_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"  # Triton then runs on the CPU, slowly


class TritonDyT(FastDyT):
    def forward(self, x: Tensor) -> Tensor:
        if not _suits(x):
            return super().forward(x)
        return dynamic_tanh(x, self.alpha, self.weight, self.bias)


class TritonDyT2d(FastDyT2d):
    def forward(self, x: Tensor) -> Tensor:
        if not (_suits(x) and is_channels_last(x)):
            return super().forward(x)
        return dynamic_tanh(x.movedim(1, -1), self.alpha, self.weight, self.bias).movedim(-1, 1)


class TritonFCM(FCM):
    def cross(
        self, semantic: Tensor, spatial: Tensor, by_pixel: Tensor, by_channel: Tensor
    ) -> Tensor:
        cross = gated_sum if _suits(semantic) else super().cross
        return cross(semantic, spatial, by_pixel, by_channel)


class TritonEUCB(EUCB):
    """Only for the paper's form, once it is fused, and without gradients."""

    def forward(self, x: Tensor) -> Tensor:
        conv = self.depthwise.conv
        form = self.mode, self.scale_factor, conv.kernel_size, type(self.depthwise.act), self.gain
        usual = form == ("bilinear", 2, (3, 3), nn.ReLU, None) and is_linear(self.depthwise)
        if not (usual and _suits(x)) or (
            torch.is_grad_enabled() and (x.requires_grad or conv.weight.requires_grad)
        ):
            return super().forward(x)
        return self.mix(upsample_depthwise_relu(x, conv.weight, conv.bias))


WITH_KERNEL: dict[type, type[nn.Module]] = {
    FastDyT: TritonDyT,
    FastDyT2d: TritonDyT2d,
    DyT: TritonDyT,
    DyT2d: TritonDyT2d,
    FCM: TritonFCM,
    EUCB: TritonEUCB,
}


def _suits(x: Tensor) -> bool:
    if isinstance(x, torch.fx.Proxy) or torch.onnx.is_in_onnx_export() or torch.jit.is_tracing():
        return False
    return (x.is_cuda or _INTERPRETED) and not x.is_nested
