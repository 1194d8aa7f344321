"""Draw docs/oriented.jpg: a generated harbour, with its labels upright and rotated."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from rsdet_reference.boxes import Objects
from rsdet_reference.data.synthetic import OVERSAMPLING, draw_object
from rsdet_reference.imagery.drawing import draw_boxes
from rsdet_reference.imagery.lettering import lettering_of

SIDE, GAP, SHIP = 400, 8, 1


def harbour() -> tuple[Image.Image, Objects]:
    """Ships on both sides of a pier."""
    random, side = np.random.default_rng(0), SIDE * OVERSAMPLING
    draw = ImageDraw.Draw(picture := Image.new("RGB", (side, side), (38, 72, 98)))
    along, across = side * np.array([[0.8, -0.6], [0.6, 0.8]])
    ends = side / 2 + np.outer([-1, 0.42], along)
    draw.line(ends.ravel().tolist(), (126, 126, 122), side // 25)
    corners = []
    for berth in np.linspace(-0.28, 0.28, 8):
        for way in (-1, 1):
            radius = random.uniform(0.085, 0.12)
            centre = side / 2 + berth * along + way * (radius + 0.03) * across
            angle = np.arctan2(*(way * across)[::-1]) + random.normal(0, 0.02)
            corners.append(draw_object(draw, random, SHIP, centre, radius * side, angle)[1])
    ships = Objects.of(torch.tensor(corners).view(-1, 4, 2), torch.zeros(len(corners)).long())
    return picture.reduce(OVERSAMPLING), ships


def main() -> None:
    scene, ships = harbour()
    sheet = Image.new("RGB", (2 * SIDE + GAP, SIDE), "white")
    for column, own in enumerate((ships.upright(), ships)):
        draw_boxes(picture := scene.copy(), own, [""] * len(own.labels), lettering_of())
        sheet.paste(picture, (column * (SIDE + GAP), 0))
    sheet.save(Path(__file__).parents[1] / "docs/oriented.jpg", quality=90)


if __name__ == "__main__":
    main()
