"""A convolution in which each image has its own mixture of kernels.

Where the batch size is known, each image is one group of a single convolution. A graph that must
serve any batch size can't say that, and gets a form in which every convolution's kernel is fixed.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_blocks.functional.conv import conv2d, side_by_side
from rsdet_blocks.functional.dispatch import (
    batch_is_free,
    counted,
    eager,
    is_channels_last,
    large_on_cpu,
)
from rsdet_blocks.functional.patches import patches, times_patches

_LARGE_IMAGE = 2**17  # values, from which interleaving the images costs more than a call for each
_LARGE_KERNELS = 2**22  # values of all images, from which reordering them at once misses the cache
_SMALL_BATCH = 2**18  # values


def cond_conv2d(
    x: Tensor,
    routing: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """conv(x, Σₖ routing[:, k]·Wₖ) + bias.

    `x` is (B, C, H, W), `routing` is (B, K), and `weight` stacks the K kernels along its first
    axis. The other arguments are those of `F.conv2d`.
    """
    geometry = stride, padding, dilation, groups
    if _suits_a_product(x, weight, geometry):
        y = _pointwise(x if stride == 1 else x[:, :, ::stride, ::stride], routing, weight, groups)
    elif counted():
        y = _by_patches(x, routing, weight, geometry)
    elif not batch_is_free(x) and x.shape[0] > 0:
        y = _by_groups(x, _mixed(routing, weight), geometry)
    elif weight.shape[1] == 1:
        y = _by_experts(x, routing, weight, geometry)
    else:
        y = _by_patches(x, routing, weight, geometry)
    return y if bias is None else y + bias[:, None, None].to(y.dtype)


def _suits_a_product(x: Tensor, weight: Tensor, geometry: tuple[int, int, int, int]) -> bool:
    """A 1×1 kernel that isn't depthwise.

    To skip pixels within rows pays only with a gradient, or on a small batch.
    """
    stride, padding, _, groups = geometry
    pointwise = weight.shape[-1] == 1 and padding == 0 and (groups == 1 or weight.shape[1] > 1)
    if not pointwise or stride == 1:
        return bool(pointwise)
    if batch_is_free(x):
        return False
    if not torch.jit.is_scripting():
        if eager(x) and x.numel() <= _SMALL_BATCH:
            return True
    return x.requires_grad or is_channels_last(x)


def _mixed(routing: Tensor, weight: Tensor) -> Tensor:
    """The images' kernels, stacked. Mixing in the order of memory saves a copy of the experts."""
    experts, (_, inputs, rows, columns) = routing.shape[1], weight.shape
    if weight.is_contiguous():
        return routing.mm(weight.view(experts, -1)).view(-1, inputs, rows, columns)
    mixed = routing.mm(weight.permute(0, 2, 3, 1).reshape(experts, -1))
    return mixed.view(-1, rows, columns, inputs).permute(0, 3, 1, 2)


def _pointwise(x: Tensor, routing: Tensor, weight: Tensor, groups: int) -> Tensor:
    """A matrix product. Without groups it is turned so that the result keeps the layout."""
    batch, channels, height, width = x.shape
    outputs, inputs = weight.shape[0] // routing.shape[1], channels // groups
    kernels = routing.mm(weight.reshape(-1, outputs * inputs))
    kernels = kernels.view(batch * groups, outputs // groups, inputs)
    if groups == 1 and is_channels_last(x):
        y = x.permute(0, 2, 3, 1).flatten(1, 2).bmm(kernels.transpose(1, 2))
        return y.view(batch, height, width, outputs).permute(0, 3, 1, 2)
    y = kernels.bmm(x.reshape(batch * groups, inputs, height * width))
    return y.view(batch, outputs, height, width)


def _by_groups(x: Tensor, kernels: Tensor, geometry: tuple[int, int, int, int]) -> Tensor:
    batch, channels, height, width = x.shape
    if not is_channels_last(x):
        y = _conv(x if batch == 1 else side_by_side(x), kernels.contiguous(), geometry, batch)
        return y if batch == 1 else y.view(batch, -1, y.shape[2], y.shape[3])
    if batch == 1:
        return _conv(x, kernels, geometry, 1)
    if not torch.jit.is_scripting():
        if large_on_cpu(x) and (
            channels * height * width >= _LARGE_IMAGE or kernels.numel() >= _LARGE_KERNELS
        ):
            pairs = zip(x.split(1), kernels.chunk(batch), strict=True)
            return torch.cat([_conv(image, kernel, geometry, 1) for image, kernel in pairs])
    y = _conv(side_by_side(x), kernels, geometry, batch)
    y = y.permute(0, 2, 3, 1).reshape(y.shape[2], y.shape[3], batch, -1)
    return y.permute(2, 0, 1, 3).contiguous().permute(0, 3, 1, 2)


def _conv(x: Tensor, kernels: Tensor, geometry: tuple[int, int, int, int], images: int) -> Tensor:
    stride, padding, dilation, groups = geometry
    return conv2d(x, kernels, None, [stride] * 2, [padding] * 2, [dilation] * 2, groups * images)


def _by_experts(
    x: Tensor, routing: Tensor, weight: Tensor, geometry: tuple[int, int, int, int]
) -> Tensor:
    """Mix the experts' results. For depthwise kernels that is cheaper than to copy the patches."""
    stride, padding, dilation, groups = geometry
    experts = weight.split(int(weight.shape[0]) // int(routing.shape[1]))
    results = [
        F.conv2d(x, kernel, None, stride, padding, dilation, groups)
        * routing[:, k, None, None, None]
        for k, kernel in enumerate(experts)
    ]
    total = results[0]
    for result in results[1:]:
        total = total + result
    return total


def _by_patches(
    x: Tensor, routing: Tensor, weight: Tensor, geometry: tuple[int, int, int, int]
) -> Tensor:
    stride, padding, dilation, groups = geometry
    size, inputs = int(weight.shape[-1]), int(weight.shape[1])
    kernels = routing.mm(weight.reshape(routing.shape[1], -1))
    cells = patches(x, [size] * 2, [stride] * 2, [padding] * 2, [dilation] * 2)
    return times_patches(kernels.unflatten(1, (groups, -1, inputs * size * size)), cells)
