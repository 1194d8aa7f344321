"""A convolution that trains faster on channels-last maps, on a CPU with AVX2.

There torch's gradient for the kernel takes up to five times as long as the forward pass. A matrix
product over patches, in bands that fit the cache, takes little longer than the forward pass.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsdet_blocks.checks import in_a_graph
from rsdet_blocks.fast.swapping import is_channels_last

_HELPS = torch.backends.cpu.get_cpu_capability() == "AVX2"
_BAND = 2**19  # values


def convolve(x: Tensor, kernel: Tensor, stride: int, padding: int) -> Tensor:
    """`F.conv2d` without bias, dilation or groups."""
    learning = torch.is_grad_enabled() and kernel.requires_grad
    if in_a_graph(x) or not (_HELPS and x.is_cpu and learning):
        return F.conv2d(x, kernel, None, stride, padding)
    full = x.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled("cpu")
    if full and is_channels_last(x) and kernel.shape[-1] > 1 and x.numel():
        return _Convolve.apply(x, kernel, stride, padding)
    return F.conv2d(x, kernel, None, stride, padding)


class FastConv2d(nn.Conv2d):
    @staticmethod
    def suits(conv: nn.Conv2d) -> bool:
        plain = (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros")
        even = all(len(set(pair)) == 1 for pair in (conv.kernel_size, conv.stride, conv.padding))
        return _HELPS and plain and even and conv.bias is None and conv.kernel_size != (1, 1)

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._conv_forward(x, self.weight, None)
        else:
            return convolve(x, self.weight, self.stride[0], int(self.padding[0]))


class _Convolve(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, kernel: Tensor, stride: int, padding: int) -> Tensor:
        return F.conv2d(x, kernel, None, stride, padding)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.stride, ctx.padding = inputs[2:]

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, kernel), dx = ctx.saved_tensors, None
        if ctx.needs_input_grad[0]:
            geometry = [ctx.stride] * 2, [ctx.padding] * 2, [1, 1], False, [0, 0], 1
            wanted = [True, False, False]
            dx = torch.ops.aten.convolution_backward(dy, x, kernel, None, *geometry, wanted)[0]

        outputs, inputs, size, _ = kernel.shape
        padded = F.pad(x.movedim(1, -1), (0, 0, *[ctx.padding] * 4))
        patches = padded.unfold(1, size, ctx.stride).unfold(2, size, ctx.stride).movedim(3, -1)
        rows = max(1, max(_BAND, kernel.numel()) // patches[:, 0].numel())
        total = None
        for above, below in zip(
            dy.movedim(1, -1).split(rows, 1), patches.split(rows, 1), strict=True
        ):
            factors = above.flatten(0, 2).T, below.reshape(-1, size * size * inputs)
            total = torch.mm(*factors) if total is None else total.addmm_(*factors)
        assert total is not None
        return dx, total.view(outputs, size, size, inputs).movedim(-1, 1), None, None
