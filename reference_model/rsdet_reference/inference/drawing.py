"""Pictures of detections."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from rsdet_reference.boxes import Detections
from rsdet_reference.images import ImageLike, load_image

_COLOURS = "#ffd21f #2ee6d6 #ff6ec7 #7dff5a #ff8c1a #6cb4ff #ff5c5c #c9a0ff #ffffff #c8d96f"
_FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")  # covers many alphabets


def draw_detections(image: ImageLike, found: Detections, class_names: Sequence[str]) -> Image.Image:
    """A copy of the image, with each box in its class's colour under its name and score."""
    picture = Image.fromarray(load_image(image).permute(1, 2, 0).numpy())
    draw = ImageDraw.Draw(picture)
    font = ImageFont.truetype(_FONT, max(10, max(picture.size) // 95))
    colours = _COLOURS.split()
    rows = list(zip(*(part.tolist() for part in found), strict=True))
    for box, score, label in reversed(rows):  # the best on top
        colour = colours[label % len(colours)]
        draw.rectangle(box, outline=colour, width=max(2, max(picture.size) // 600))
        text = f"{class_names[label]} {score:.2f}"
        _, _, width, height = draw.textbbox((0, 0), text, font)
        corner = (max(0, min(box[0], picture.width - width)), max(0, box[1] - height - 2))
        draw.text(corner, text, colour, font, stroke_width=1, stroke_fill="black")
    return picture
