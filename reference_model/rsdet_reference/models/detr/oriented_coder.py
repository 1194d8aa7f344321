"""Rotated boxes as seven numbers that change smoothly with the box.

An angle jumps at 180°, and a square has four. So a box of sides w and h at the angle θ is

    x, y                             its centre, in pixels
    log √(w h)                       its size
    log √(w / h) · (cos 2θ, sin 2θ)  its elongation, which vanishes for a square
    (cos 4θ, sin 4θ)                 the direction of its edges, which a square has too

Every way to write one rectangle gives the same seven. The first five also describe a Gaussian, by
which overlaps are measured with a gradient.
"""

import torch
from torch import Tensor

from rsdet_reference.boxes import Objects
from rsdet_reference.models.detr.coder import ANCHOR_CELLS, LONGEST_STEP, STEP, USUAL_SIDE, BoxCoder

_PARTS = [2, 1, 2, 2]
_EDGES_WEIGHT = 0.25  # in the L1 loss
_ELONGATION_VOTE = 4  # from about 2:1 on, the elongation says more about the angle than the edges


class OrientedCoder(BoxCoder):
    size = sum(_PARTS)
    overlap_loss = "gaussian"

    def encode(self, objects: Objects) -> Tensor:
        objects = objects.oriented().straightened()
        corners, (length, width) = objects.outlines(), objects.sizes().clamp(min=1).log().T
        along = corners[:, 1] - corners[:, 0]
        angle = torch.atan2(along[:, 1:], along[:, :1])
        size, elongation = (length + width)[:, None] / 2, (length - width)[:, None] / 2
        return torch.cat(
            [objects.centres(), size, elongation * _unit(2 * angle), _unit(4 * angle)], dim=1
        )

    def decode(self, boxes: Tensor) -> Tensor:
        centre, size, elongation, edges = boxes.split(_PARTS, dim=-1)
        a, b = elongation.chunk(2, dim=-1)
        edges = edges + _ELONGATION_VOTE * torch.cat([a * a - b * b, 2 * a * b], dim=-1)
        angle = _angle(edges) / 4
        stretch = (elongation * _unit(2 * angle)).sum(dim=-1, keepdim=True)
        along = _unit(angle) * (size + stretch).exp() / 2
        across = _unit(angle + torch.pi / 2) * (size - stretch).exp() / 2
        arms = [-along - across, along - across, along + across, across - along]
        return torch.stack([centre + arm for arm in arms], dim=-2)

    def anchors(self, cells: Tensor, level: int, shape: torch.Size) -> Tensor:
        zeros = torch.zeros_like(cells)
        size = zeros[:, :1] + (ANCHOR_CELLS * self.sides[0] / shape[1]).log()
        return torch.cat([cells * self.sides, size, zeros, zeros], dim=-1)

    def moved(self, boxes: Tensor, steps: Tensor) -> Tensor:
        steps = (STEP * steps.to(boxes.dtype)).clamp(-LONGEST_STEP, LONGEST_STEP)
        shift = _in_pixels(boxes, steps[..., :2])
        return boxes + torch.cat([shift, steps[..., 2:]], dim=-1)

    def disturbed(self, boxes: Tensor, far: Tensor) -> Tensor:
        steps = (torch.rand_like(boxes) + far) * (2 * torch.randint_like(boxes, 2) - 1)
        return self.moved(
            boxes,
            steps
            * torch.tensor([0.4, 0.4, 0.4, 0.4, 0.4, 1, 1]).to(boxes.device, non_blocking=True),
        )

    def as_shares(self, boxes: Tensor) -> Tensor:
        xx, yy, xy = _symmetric_exp(*boxes[..., 2:5].unbind(dim=-1))
        sides = torch.stack([xx, xy, xy, yy], dim=-1)
        return torch.cat([boxes[..., :2], sides], dim=-1) / self.sides.repeat(3)

    def described(self, boxes: Tensor) -> Tensor:
        xx, yy, _ = _symmetric_exp(2 * boxes[..., 2], 2 * boxes[..., 3], 2 * boxes[..., 4])
        sizes = torch.stack([xx, yy], dim=-1).sqrt()
        return torch.cat([boxes[..., :2] / self.sides, sizes / USUAL_SIDE], dim=-1)

    def overlaps(self, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        """One less the Hellinger distance of the two Gaussians, which is close to the IoU."""
        own, other = (_symmetric_exp(*(2 * box[..., 2:5]).unbind(dim=-1)) for box in (a, b))
        xx, yy, xy = ((p + q) / 2 for p, q in zip(own, other, strict=True))
        x, y = (a[..., :2] - b[..., :2]).unbind(dim=-1)
        mean_log_area = a[..., 2] + b[..., 2]
        determinant = (xx * yy - xy * xy).maximum((2 * mean_log_area).exp())  # against rounding
        # A uniform side has a twelfth of its square as its variance.
        apart = 12 / 8 * (yy * x * x - 2 * xy * x * y + xx * y * y) / determinant
        bhattacharyya = (apart + determinant.log() / 2 - mean_log_area).clamp(min=0)
        overlap = 1 - (1 - (-bhattacharyya).exp()).clamp(min=1e-6).sqrt()
        return overlap, overlap  # where boxes are apart, the L1 loss draws them together

    def distance(self, boxes: Tensor, true: Tensor) -> Tensor:
        shift, size, elongation, edges = (boxes - true).split(_PARTS, dim=-1)
        errors = _in_pixels(-true, shift), size, elongation, _EDGES_WEIGHT * edges
        return torch.cat(errors, dim=-1).abs().sum(dim=-1)


def _unit(angle: Tensor) -> Tensor:
    return torch.cat([angle.cos(), angle.sin()], dim=-1)


def _angle(vectors: Tensor) -> Tensor:
    x, y = vectors.chunk(2, dim=-1)
    return torch.atan2(y, x.where(x != 0, 1e-12))  # exported, atan2 divides by x


def _symmetric_exp(size: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entries xx, yy and xy of the exponential of [[size + a, b], [b, size − a]]."""
    length = (a * a + b * b + 1e-6).sqrt()
    long, short = (size + length).exp(), (size - length).exp()
    mean, spread = (long + short) / 2, (long - short) / (2 * length)
    return mean + a * spread, mean - a * spread, b * spread


def _in_pixels(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Stretch offsets as a unit square is stretched into each box. A negated box undoes that."""
    xx, yy, xy = _symmetric_exp(*boxes[..., 2:5].unbind(dim=-1))
    x, y = offsets.unbind(dim=-1)
    return torch.stack([xx * x + xy * y, xy * x + yy * y], dim=-1)
