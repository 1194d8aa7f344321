"""Bilinear upsampling at moved points."""

import torch
import torch.nn.functional as F
from torch import Tensor


def resample(x: Tensor, offsets: Tensor, scale: int, groups: int) -> Tensor:
    """Sample x at the centres of a map `scale` times as fine, each moved by its offset.

    `offsets` is (B, groups·2, scale·H, scale·W): for each group of channels, to the right and then
    downwards, in cells of x. The border is repeated. It computes in at least 32 bits.
    Under autocast the result keeps them, as that of `F.grid_sample` does.
    """
    batch, channels, height, width = x.shape
    exact = x if x.dtype == torch.float64 else x.float()
    moves = offsets.to(exact.dtype).reshape(batch * groups, 2, scale * height, scale * width)
    across = torch.arange(scale * width, device=x.device).to(exact.dtype) + 0.5
    down = torch.arange(scale * height, device=x.device).to(exact.dtype) + 0.5
    pixel = 2 / (torch.stack([across[-1], down[-1]]).view(2, 1, 1) + 0.5)  # the grid spans −1 to 1
    centres = torch.stack(torch.meshgrid([across, down], indexing="xy")) * pixel - 1
    grid = torch.addcmul(centres, moves, scale * pixel).permute(0, 2, 3, 1)
    planes = exact.reshape(batch * groups, channels // groups, height, width)
    y = F.grid_sample(planes, grid, padding_mode="border", align_corners=False)
    y = y.reshape(batch, channels, scale * height, scale * width)
    if not torch.jit.is_scripting():
        if torch._C._is_any_autocast_enabled():
            return y
    return y.to(x.dtype)
