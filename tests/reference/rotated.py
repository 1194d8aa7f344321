"""Rotated boxes for tests, made by shapely."""

import numpy as np
import shapely
import torch
from shapely.affinity import rotate

from rsdet_reference.boxes import Objects


def rectangle(x, y, length, width, degrees):
    """Its corners, turned clockwise on the screen from lying flat."""
    flat = shapely.box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
    return torch.tensor(rotate(flat, degrees).exterior.coords[:4]).roll(1, dims=0)


def scattered(count, seed=0, side=100, classes=1):
    random = np.random.default_rng(seed)
    rows = random.uniform([0, 0, 10, 4, 0], [side, side, 50, 20, 360], (count, 5))
    labels = torch.from_numpy(random.integers(classes, size=count))
    return Objects.of(torch.stack([rectangle(*row) for row in rows]), labels)
