"""The size and direction of boxes on the ground."""

import numpy as np

MEASURES = ("length_m", "width_m", "axis_degrees")
_RADIUS, _ECCENTRICITY_SQUARED = 6_378_137, 6.694_379_990_14e-3  # of WGS 84


def measures(corners: np.ndarray) -> np.ndarray:
    """Rows of length, width and axis, to two decimals, for (N, 4, 2) longitudes and latitudes.

    Length and width are in metres. The axis is that of the length, in degrees clockwise from true
    north, from 0 to less than 180. They are measured on the globe, since a map's metres and its
    north can be far from the ground's.
    """
    east, north = np.radians(corners).transpose(2, 0, 1)
    up = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], 2)
    radii = _RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * up[..., 2:] ** 2)
    points = radii * up * [1, 1, 1 - _ECCENTRICITY_SQUARED]
    # Where pixels are not square on the ground, a box is a parallelogram there.
    sides = (points[:, 1:3] - points[:, :2] + points[:, 2:] - points[:, [3, 0]]) / 2
    along = sides[np.arange(len(sides)), np.linalg.norm(sides, axis=2).argmax(axis=1)]
    length = np.linalg.norm(along, axis=1)
    width = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1) / length.clip(min=1e-9)
    eastwards = np.cross([0, 0, 1], up.mean(axis=1))
    northwards = np.cross(up.mean(axis=1), eastwards)
    axis = np.degrees(np.arctan2((along * eastwards).sum(axis=1), (along * northwards).sum(axis=1)))
    return np.column_stack([length, width, axis.round(2) % 180]).round(2)
