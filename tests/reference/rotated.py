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


def moored(x, y, count, length, width, degrees, gap=0):
    """Ships side by side, around a point."""
    across = np.array([-np.sin(np.radians(degrees)), np.cos(np.radians(degrees))]) * (width + gap)
    centres = [np.array([x, y]) + across * (number - (count - 1) / 2) for number in range(count)]
    corners = [rectangle(*centre, length, width, degrees) for centre in centres]
    return Objects.of(torch.stack(corners), torch.zeros(count).long())


def painted(objects, height, width):
    """An RGB image of white shapes on a dark ground."""
    rows, columns = np.indices((height, width)) + 0.5
    white = shapely.contains_xy(shapely.multipolygons(objects.corners.numpy()), columns, rows)
    return torch.from_numpy(np.where(white, 255, 30).astype(np.uint8)).repeat(3, 1, 1)
