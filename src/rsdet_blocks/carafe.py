"""CARAFE, from "Content-Aware ReAssembly of FEatures" (Wang et al., arXiv 1905.02188)."""

import torch
from torch import Tensor, nn

from rsdet_blocks import functional
from rsdet_blocks.block import Block, Device, Placement
from rsdet_blocks.checks import check_int, check_odd


class CARAFE(Block):
    """Upsample with a kernel that is predicted for each output pixel.

        w      = softmax(pixel_shuffle(encode(compress(x))))    kernel_size² weights for each pixel
        out(p) = Σₙ wₙ(p)·x(source(p) + n)                      over the cells around its source

    All channels share the weights, and cells beyond the border are zero. `compress` is a 1×1
    convolution to `hidden_channels`, and `encode` one of `encoder_size`. A forward hook on
    `kernel_weights` receives w.

    Shapes: (B, in_channels, H, W) to (B, in_channels, scale_factor·H, scale_factor·W).

    >>> CARAFE(32)(torch.randn(2, 32, 5, 7)).shape
    torch.Size([2, 32, 10, 14])
    """

    job = "upsampling"

    def __init__(
        self,
        in_channels: int,
        *,
        scale_factor: int = 2,
        kernel_size: int = 5,
        encoder_size: int = 3,
        hidden_channels: int = 64,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_int("in_channels", in_channels)
        check_int("hidden_channels", hidden_channels)
        check_odd("encoder_size", encoder_size)
        self.scale_factor = check_int("scale_factor", scale_factor)
        self.kernel_size = check_odd("kernel_size", kernel_size)

        place, outputs = Placement(device=device, dtype=dtype), (scale_factor * kernel_size) ** 2
        self.compress = nn.Conv2d(in_channels, hidden_channels, 1, **place)
        self.encode = nn.Conv2d(
            hidden_channels, outputs, encoder_size, 1, encoder_size // 2, **place
        )
        self.kernel_weights = nn.Softmax(dim=1)

    def forward(self, x: Tensor) -> Tensor:
        logits = functional.pixel_shuffle(self.encode(self.compress(x)), self.scale_factor)
        return functional.carafe(
            x, self.kernel_weights(logits), self.kernel_size, self.scale_factor
        )

    @property
    def in_channels(self) -> int:
        return self.compress.in_channels

    def extra_repr(self) -> str:
        return f"scale_factor={self.scale_factor}, kernel_size={self.kernel_size}"
