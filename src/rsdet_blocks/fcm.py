"""Feature Complementary Mapping, from ORSSO-DETR (section 3.2.2, equations 1 to 6)."""

from functools import partial

import torch
from einops import rearrange
from torch import Tensor, nn

from rsdet_blocks.activation import Activation
from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_between, check_int
from rsdet_blocks.conv_norm_act import ConvNormAct
from rsdet_blocks.use_kernels import HasKernel


class FCM(Block, HasKernel):
    """Let a semantic and a spatial branch gate each other.

        x₁, x₂ = split(x)                       x₁ has split_ratio of the channels
        Xc, Xs = semantic(x₁), spatial(x₂)      both as wide as x
        ω₁     = σ(mean(depthwise(Xc)))         a weight for each channel
        ω₂     = σ(BN(conv(Xs)))                a weight for each pixel
        out    = project(Xc·ω₂ + Xs·ω₁)

    `kernel_size` is that of the semantic branch. `project=False` leaves the last
    convolution out, as the paper's equation 6 does, and so can't change the width.

    Shapes: (B, in_channels, H, W) to (B, out_channels, H, W).

    >>> FCM(32, 48)(torch.randn(2, 32, 10, 10)).shape
    torch.Size([2, 48, 10, 10])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None = None,
        *,
        split_ratio: float = 0.25,
        kernel_size: int = 3,
        project: bool = True,
        activation: Activation = "silu",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels)
        width = check_int("in_channels", in_channels, minimum=2)
        check_between("split_ratio", split_ratio, 0, 1)
        if not project and self.out_channels != width:
            raise ValueError(
                f"project=False needs out_channels equal to in_channels ({width}), "
                f"got {self.out_channels}"
            )
        narrow = min(max(1, round(width * split_ratio)), width - 1)
        self.split_sizes = [narrow, width - narrow]

        place = Placement(device=device, dtype=dtype)
        conv = partial(ConvNormAct, activation=activation, **place)
        self.semantic = nn.Sequential(
            conv(narrow, narrow, kernel_size),
            conv(narrow, narrow, kernel_size),
            conv(narrow, width),
        )
        self.spatial = conv(width - narrow, width)
        self.channel_gate = MeanOfDepthwiseConv(width, **place)
        self.pixel_gate = nn.Sequential(nn.Conv2d(width, 1, 1, **place), nn.BatchNorm2d(1, **place))
        self.project = conv(width, self.out_channels) if project else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        self.check_input(x)
        x1, x2 = x.split(self.split_sizes, dim=1)
        semantic, spatial = self.semantic(x1), self.spatial(x2)
        channel_weights = self.channel_gate(semantic).sigmoid()
        pixel_weights = self.pixel_gate(spatial).sigmoid()
        if self.kernel_takes(x):
            from rsdet_blocks import kernels

            y = kernels.gated_sum(semantic, spatial, pixel_weights, channel_weights)
        else:
            y = (semantic * pixel_weights).addcmul_(spatial, channel_weights)
        return self.match_layout(self.project(y), x)


class MeanOfDepthwiseConv(nn.Conv2d):
    """The spatial mean of a zero-padded depthwise 3×3 convolution, without convolving.

    Over the whole map, each of the nine taps reads every pixel but for one edge row and
    column. So nine window sums give the result, and no full-size map is made or kept.
    """

    def __init__(self, channels: int, device: Device, dtype: torch.dtype | None) -> None:
        super().__init__(
            channels, channels, 3, padding=1, groups=channels, device=device, dtype=dtype
        )

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        rows, columns = _read_by_taps(x, dim=2), _read_by_taps(x, dim=3)
        windows = (rows[:, None, :, None] & columns[None, :, None, :]).flatten(2).flatten(0, 1)
        # Dividing by √area twice keeps both the factors and the sums inside fp16's range.
        scale = windows[4].sum(dtype=torch.promote_types(x.dtype, torch.float32)).rsqrt()
        windows = (windows * scale).to(x.dtype).expand(x.shape[0], -1, -1)
        means = torch.bmm(windows, rearrange(x, "b c h w -> b (h w) c")) * scale
        gate = (means * rearrange(self.weight, "c 1 i j -> (i j) c")).sum(1) + self.bias
        return gate.to(x.dtype)[..., None, None]


def _read_by_taps(x: Tensor, dim: int) -> Tensor:
    """A (3, length) mask of the positions along `dim` that each of three taps reads."""
    position = torch.arange(x.shape[dim], device=x.device)
    return torch.stack([position < x.shape[dim] - 1, position >= 0, position > 0])
