"""Arithmetic on (N, 4, 2) corners, for `boxes.py` and the readers of labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
import torch
from torch import Tensor


def corners_of(boxes: Tensor) -> Tensor:
    """Clockwise on the screen, from the top left."""
    x1, y1, x2, y2 = boxes.unbind(dim=-1)
    return torch.stack([x1, y1, x2, y1, x2, y2, x1, y2], dim=-1).unflatten(-1, (4, 2))


def hulls_of(corners: Tensor) -> Tensor:
    return torch.cat([corners.amin(dim=-2), corners.amax(dim=-2)], dim=-1)


def sides_of(corners: Tensor) -> Tensor:
    """(N, 2, 2): the vectors from the first corner to the second, and from there to the third."""
    return (corners[:, 1:3] - corners[:, :2] + corners[:, 2:] - corners.roll(1, 1)[:, :2]) / 2


def areas_of(corners: Tensor) -> Tensor:
    first, second = (corners[:, 2:] - corners[:, :2]).unbind(dim=1)  # the diagonals
    return (first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]).abs() / 2


def as_polygons(corners: Tensor) -> np.ndarray:
    """Shapely's. As convex hulls they are valid even where corners coincide or cross."""
    return shapely.convex_hull(shapely.linestrings(corners.detach().cpu().double().numpy()))


def straightened(corners: Tensor, guides: Tensor) -> Tensor:
    """Rectangles of the same centre and area, along the midline that is the longer in `guides`."""
    lengths, sides = sides_of(guides).norm(dim=2), sides_of(corners)
    along = torch.where(lengths[:, :1] >= lengths[:, 1:], sides[:, 0], sides[:, 1])
    ratios = (areas_of(corners) / along.square().sum(dim=1)).nan_to_num()
    across = torch.stack([-along[:, 1], along[:, 0]], dim=1) * ratios[:, None]
    arms = torch.stack([-along - across, along - across, along + across, across - along], dim=1)
    return corners.mean(dim=1, keepdim=True) + arms / 2


def rectangles_around(outlines: Sequence[Sequence[float]], aspects: Any = 1) -> Tensor:
    """The smallest around each x1, y1, x2, y2, … of any length. NaN where it has no area.

    They are rectangles on the ground, where each one's pixels have a width of `aspects` heights.
    """
    stretch = np.column_stack(np.broadcast_arrays(aspects, np.ones(len(outlines))))
    points = np.concatenate([[], *outlines]).reshape(-1, 2)
    rows = np.repeat(np.arange(len(outlines)), [len(outline) // 2 for outline in outlines])
    # From the first point, since GEOS loses precision far from the origin.
    firsts = points[np.searchsorted(rows, np.arange(len(outlines)))]
    lines = shapely.linestrings((points - firsts[rows]) * stretch[rows], indices=rows)
    found = shapely.oriented_envelope(lines)
    corners, solid = np.full((len(outlines), 4, 2), np.nan), shapely.area(found) > 0
    corners[solid] = shapely.get_coordinates(found[solid]).reshape(-1, 5, 2)[:, :4]
    return torch.from_numpy(corners / stretch[:, None] + firsts[:, None])


def tightened(corners: Tensor, windows: Sequence[float] | np.ndarray) -> tuple[Tensor, Tensor]:
    """Move each shape's sides inwards until they touch its part in an xyxy window.

    Also gives the area of that part. The shapes must have an area. One that is wholly outside
    shrinks to a point.
    """
    parts = shapely.intersection(as_polygons(corners), shapely.box(*np.transpose(windows)))
    points, rows = shapely.get_coordinates(parts, return_index=True)
    exact = corners.detach().cpu().double()
    centres, sides = exact.mean(dim=1, keepdim=True).numpy(), sides_of(exact).numpy()
    shares = ((points[:, None] - centres[rows]) @ np.linalg.inv(sides)[rows])[:, 0]
    bounds, (seen, starts) = np.zeros((len(corners), 4)), np.unique(rows, return_index=True)
    bounds[seen] = np.hstack([end.reduceat(shares, starts) for end in (np.minimum, np.maximum)])
    tight = bounds[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ sides + centres
    return corners.new_tensor(tight), corners.new_tensor(shapely.area(parts))
