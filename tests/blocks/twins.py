"""Slow versions of the blocks, written from their equations. They share only the weights."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from einops import rearrange

ACTIVATIONS = {
    "silu": lambda x: x / (1 + torch.exp(-x)),
    "relu": lambda x: x.clamp(min=0),
    "gelu": lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2,
    None: lambda x: x,
}


@dataclass(frozen=True)
class Weights:
    """A block's tensors by name. `w / "part"` looks inside a part."""

    tensors: dict
    training: bool
    prefix: str = ""

    def __getitem__(self, name):
        return self.tensors[self.prefix + name]

    def get(self, name):
        return self.tensors.get(self.prefix + name)

    def __truediv__(self, part):
        return replace(self, prefix=f"{self.prefix}{part}.")


def per_channel(vector):
    return vector.view(1, -1, 1, 1)


def batch_norm(x, w, eps=1e-5):
    if w.training:
        mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3), correction=0)
    else:
        mean, variance = w["running_mean"], w["running_var"]
    normal = (x - per_channel(mean)) / per_channel(variance + eps).sqrt()
    return normal * per_channel(w["weight"]) + per_channel(w["bias"])


def normalised(x, w, eps=1e-5):
    """By the norm whose tensors are there: BatchNorm, one group of channels, or none."""
    if w.prefix + "running_mean" in w.tensors:
        return batch_norm(x, w, eps)
    if w.get("weight") is None:
        return x
    variance, mean = torch.var_mean(x, (1, 2, 3), correction=0, keepdim=True)
    return (x - mean) / (variance + eps).sqrt() * per_channel(w["weight"]) + per_channel(w["bias"])


def conv_norm_act(x, w, activation="silu", stride=1, groups=1, eps=1e-5, **_):
    kernel = w["conv.weight"]
    y = F.conv2d(x, kernel, w.get("conv.bias"), stride, kernel.shape[-1] // 2, groups=groups)
    return ACTIVATIONS[activation](normalised(y, w / "norm", eps))


def c3k2(x, w, num_blocks=2, activation="silu", **_):
    maps = list(conv_norm_act(x, w / "expand", activation).chunk(2, dim=1))
    for i in range(num_blocks):
        narrow = conv_norm_act(maps[-1], w / f"bottlenecks.{i}.0", activation)
        maps.append(maps[-1] + conv_norm_act(narrow, w / f"bottlenecks.{i}.1", activation))
    return conv_norm_act(torch.cat(maps, dim=1), w / "merge", activation)


def fcm(x, w, split_ratio=0.25, project=True, residual=False, activation="silu", **_):
    channels = x.shape[1]
    cut = min(max(round(channels * split_ratio), 1), channels - 1)
    xc = x[:, :cut]
    for i in range(3):
        xc = conv_norm_act(xc, w / f"semantic.{i}", activation)
    xs = conv_norm_act(x[:, cut:], w / "spatial", activation)
    gate = w / "channel_gate"
    depthwise = F.conv2d(xc, gate["weight"], gate["bias"], padding=1, groups=channels)
    omega1 = depthwise.mean((2, 3), keepdim=True).sigmoid()
    pointwise = F.conv2d(xs, w["pixel_gate.0.weight"], w["pixel_gate.0.bias"])
    omega2 = normalised(pointwise, w / "pixel_gate.1").sigmoid()
    y = xc * omega2 + xs * omega1
    y = conv_norm_act(y, w / "project", activation) if project else y
    return gained(x, y, w, residual)


def eucb(
    x,
    w,
    scale_factor=2,
    mode="bilinear",
    shuffle_groups=None,
    residual=False,
    activation="relu",
    **_,
):
    channels = x.shape[1]
    x = F.interpolate(x, size=[side * scale_factor for side in x.shape[2:]], mode=mode)
    y = conv_norm_act(x, w / "depthwise", activation, groups=channels)
    groups = shuffle_groups or math.gcd(channels, 4)
    dealt = [(i % groups) * (channels // groups) + i // groups for i in range(channels)]
    y = F.conv2d(y[:, dealt], w["pointwise.weight"], w["pointwise.bias"])
    return gained(x, y, w, residual)


def mixed_kernel(image, w):
    routing = (w["router.weight"] @ image.mean((1, 2)) + w["router.bias"]).sigmoid()
    experts = w["weight"].chunk(len(routing))
    return sum(r * expert for r, expert in zip(routing, experts, strict=True))


def cond_conv2d(x, w, stride=1, padding=None, dilation=1, groups=1, bias=False, **_):
    if padding is None:
        padding = dilation * (w["weight"].shape[-1] // 2)
    settings = w["bias"] if bias else None, stride, padding, dilation, groups
    return torch.stack([F.conv2d(image, mixed_kernel(image, w), *settings) for image in x])


def cond_conv_downsample(x, w, factorized=False, stride=2, activation="silu", **_):
    outputs = []
    for image in x:
        if factorized:
            mixer = mixed_kernel(image, w / "mix")[:, :, 0, 0]
            kernel = torch.einsum("omhw,mi->oihw", w["conv.weight"], mixer)
        else:
            kernel = mixed_kernel(image, w / "conv")
        outputs.append(F.conv2d(image, kernel, w.get("conv.bias"), stride, kernel.shape[-1] // 2))
    return ACTIVATIONS[activation](normalised(torch.stack(outputs), w / "norm"))


def res2_unit(x, w, scales=4, activation="silu", **_):
    xs = conv_norm_act(x, w / "expand", activation, eps=1e-3).chunk(scales, dim=1)
    ys = [xs[0], conv_norm_act(xs[1], w / "chain.0", activation, eps=1e-3)]
    for i in range(2, scales):
        ys.append(conv_norm_act(xs[i] + ys[i - 1], w / f"chain.{i - 1}", activation, eps=1e-3))
    y = conv_norm_act(torch.cat(ys, dim=1), w / "merge", activation, eps=1e-3)
    return x + y if x.shape == y.shape else y


def dense_block(x, w, num_layers=4, activation="silu", **_):
    maps = [conv_norm_act(x, w / "reduce", activation, eps=1e-3)]
    for i in range(num_layers):
        narrow = conv_norm_act(torch.cat(maps, dim=1), w / f"layers.{i}.0", activation, eps=1e-3)
        maps.append(conv_norm_act(narrow, w / f"layers.{i}.1", activation, eps=1e-3))
    return conv_norm_act(torch.cat(maps, dim=1), w / "merge", activation, eps=1e-3)


def dyt(x, w, **_):
    grown = torch.exp(2 * w["alpha"] * x)
    return w["weight"] * (grown - 1) / (grown + 1) + w["bias"]


def dyt2d(x, w, **_):
    return dyt(x.movedim(1, -1), w).movedim(-1, 1)


def derf(x, w, **_):
    normal = torch.special.ndtr(math.sqrt(2) * (w["alpha"] * x + w["shift"]))
    return w["weight"] * (2 * normal - 1) + w["bias"]


def derf2d(x, w, **_):
    return derf(x.movedim(1, -1), w).movedim(-1, 1)


def conv(x, w, dilation=1):
    """With a bias, dense or depthwise by its kernel's shape, and padded to keep the size."""
    groups = x.shape[1] // w["weight"].shape[1]
    return F.conv2d(x, w["weight"], w["bias"], padding="same", dilation=dilation, groups=groups)


def sub_pixels(y, scale):
    """(B, n·scale², H, W) to (B, n, scale·H, scale·W)."""
    return rearrange(y, "b (n i j) h w -> b n (h i) (w j)", i=scale, j=scale)


def dysample(x, w, scale_factor=2, groups=None):
    """Every cell counts for every pixel, by a tent around the pixel's point."""
    groups = groups or math.gcd(x.shape[1], 4)
    offsets = sub_pixels(conv(x, w / "offsets") / 4, scale_factor).unflatten(1, (groups, 2))

    def tents(moves, cells, shape):
        centres = (torch.arange(cells * scale_factor).to(x) + 0.5) / scale_factor - 0.5
        points = (centres.view(shape) + moves).clamp(0, cells - 1)
        return (1 - (points[..., None] - torch.arange(cells).to(x)).abs()).clamp(min=0)

    across = tents(offsets[:, :, 0], x.shape[3], (1, -1))
    down = tents(offsets[:, :, 1], x.shape[2], (-1, 1))
    grouped = x.unflatten(1, (groups, -1))
    return torch.einsum("bgchw,bgyxh,bgyxw->bgcyx", grouped, down, across).flatten(1, 2)


def carafe(x, w, scale_factor=2, kernel_size=5, **_):
    grown = sub_pixels(conv(conv(x, w / "compress"), w / "encode"), scale_factor).exp()
    weights, padded = grown / grown.sum(1, keepdim=True), F.pad(x, [kernel_size // 2] * 4)
    rows, columns = (torch.arange(side) // scale_factor for side in weights.shape[2:])
    return sum(
        weights[:, n, None]
        * padded[:, :, rows[:, None] + n // kernel_size, columns + n % kernel_size]
        for n in range(kernel_size**2)
    )


def spd_conv(x, w, kernel_size=3, activation="silu"):
    """One convolution of stride 2, with a kernel twice as wide."""
    kernel = rearrange(w["merge.conv.weight"], "o (i j c) h w -> o c (h i) (w j)", i=2, j=2)
    even = F.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
    y = F.conv2d(even, kernel, w.get("merge.conv.bias"), 2, kernel_size - 1)
    return ACTIVATIONS[activation](normalised(y, w / "merge.norm"))


def gained(x, y, w, residual):
    return x + per_channel(w["gain.weight"]) * y if residual else y


def lsk(x, w, dilation=3, residual=False, **_):
    a = conv(x, w / "near")
    u, v = conv(a, w / "reduce_near"), conv(conv(a, w / "far", dilation), w / "reduce_far")
    mean, largest = (u + v).mean(1) / 2, torch.maximum(u, v).amax(1)
    m1, m2 = conv(torch.stack([mean, largest], dim=1), w / "select").sigmoid().split(1, dim=1)
    return gained(x, x * conv(m1 * u + m2 * v, w / "expand"), w, residual)


def strip_conv(x, w, residual=False, **_):
    y = x
    for name in ("square", "horizontal", "vertical", "pointwise"):
        y = conv(y, w / name)
    return gained(x, x * y, w, residual)


def caa(x, w, pool_size=7, residual=False, **_):
    padded = F.pad(x, [pool_size // 2] * 4)
    y = padded.unfold(2, pool_size, 1).unfold(3, pool_size, 1).mean((4, 5))
    for name in ("first", "horizontal", "vertical", "last"):
        y = conv(y, w / name)
    return gained(x, x * y.sigmoid(), w, residual)


def mkp(x, w, kernel_sizes=(3, 5, 7), residual=False, activation="silu"):
    y = conv(x, w / "branch.0")
    for i in range(1, len(kernel_sizes)):
        y = conv(conv_norm_act(y, w / f"branch.{2 * i - 1}", activation), w / f"branch.{2 * i}")
    return gained(x, y, w, residual) if residual else x + y
