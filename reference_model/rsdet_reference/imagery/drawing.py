"""Pictures of scenes, with boxes on them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely
from PIL import Image, ImageDraw, PngImagePlugin

from rsdet_reference.boxes import Detections, Shapes
from rsdet_reference.files import PICTURE_MARK, writing
from rsdet_reference.geo.regions import Region
from rsdet_reference.imagery.lettering import Lettering, lettering_of
from rsdet_reference.imagery.nodata import missing, telling
from rsdet_reference.imagery.opening import ImageLike, open_scene
from rsdet_reference.imagery.scene import ArrayScene, Window

_PALETTE = "#ffd21f #2ee6d6 #ff6ec7 #7dff5a #ff8c1a #6cb4ff #ff5c5c #c9a0ff #ffffff #c8d96f"
COLOURS = _PALETTE.split()
_LONGEST_SIDE = 4096
_MOST_TEXTS = 50  # more would hide the picture


def draw_detections(image: ImageLike, found: Detections, class_names: Sequence[str]) -> Image.Image:
    """A picture of the image, with each box in its class's colour under its name and score."""
    with open_scene(image) as scene:
        picture = preview(scene, _LONGEST_SIDE)
        found = found.rescaled(scene.shape, picture.size[::-1])
    labels, scores = found.labels.tolist(), found.scores.tolist()
    lettering = lettering_of(*class_names)
    texts = [f"{lettering.names[c]} {score:.2f}" for c, score in zip(labels, scores, strict=True)]
    draw_boxes(picture, found, texts, lettering)
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    """As a PNG or JPEG with our mark, so that it is never taken for a user's image."""
    with writing(path) as partial:
        if path.suffix == ".png":
            (about := PngImagePlugin.PngInfo()).add_text("Software", PICTURE_MARK)
            picture.save(partial, "PNG", pnginfo=about)
        else:
            picture.save(partial, "JPEG", quality=92, comment=PICTURE_MARK)


def preview(image: ImageLike, side: int, window: Window | None = None) -> Image.Image:
    """A scene's colours, or else its first bands, as 8-bit RGB no longer than `side`."""
    with open_scene(image) as scene:
        bands = scene.colours or ((1, 2, 3) if scene.bands > 2 else (1, 1, 1))
        part = ArrayScene(scene.read(window)) if window else scene
        step = math.ceil(max(part.shape) / side)
        shown = [_eight_bits(band, scene.nodata) for band in part.overview(step, bands)]
    return Image.fromarray(np.dstack(shown))


def draw_boxes(
    picture: Image.Image, shapes: Shapes, texts: Sequence[str], lettering: Lettering
) -> None:
    """The first box goes on top, and its text hides later ones. The label -1 is grey.

    In a crowd only each class's first box gets its text.
    """
    draw, font = ImageDraw.Draw(picture), lettering.font(max(10, max(picture.size) // 95))
    labels = shapes.labels.tolist()
    boxes, outlines = shapes.boxes.numpy(force=True), shapes.outlines().numpy(force=True)
    crowded = len(boxes) > _MOST_TEXTS
    firsts = {label: row for row, label in reversed(list(enumerate(labels)))}
    inks = [COLOURS[label % len(COLOURS)] if label >= 0 else "#a0a0a0" for label in labels]
    line = 1 if crowded else max(2, max(picture.size) // 600)
    for row in reversed(range(len(boxes))):
        if shapes.corners is None:
            draw.rectangle(boxes[row].tolist(), outline=inks[row], width=line)
        else:  # round to the second corner again, so that the first has a joint too
            ring = list(map(tuple, outlines[row, [0, 1, 2, 3, 0, 1]].tolist()))
            draw.line(ring, inks[row], line, joint="curve")

    taken: list[tuple[float, ...]] = []
    for row in sorted(firsts.values()) if crowded else range(len(boxes)):
        _, _, width, height = draw.textbbox((0, 0), texts[row], font)
        x, y = min(outlines[row].tolist(), key=lambda corner: corner[::-1])  # the highest
        x, y = max(0, min(x, picture.width - width)), max(0, y - height - 2)
        if not any(x1 - width < x < x2 and y1 - height < y < y2 for x1, y1, x2, y2 in taken):
            taken.append((x, y, x + width, y + height))
            draw.text((x, y), texts[row], inks[row], font, stroke_width=1, stroke_fill="black")
    if legend := "\n".join(lettering.drawn_legend):
        draw.text((2, 2), legend, "white", font, stroke_width=1, stroke_fill="black")


def draw_region(picture: Image.Image, region: Region, shown: Window, text: str = "") -> None:
    """The outline of a region, in a picture of that window of its image."""
    draw, zoom = ImageDraw.Draw(picture), np.divide(picture.size, shown[2:])
    for part in shapely.get_parts(shapely.transform(region, lambda xy: (xy - shown[:2]) * zoom)):
        for ring in shapely.get_rings(part):
            draw.line(shapely.get_coordinates(ring).ravel().tolist(), "white", 2)
        for x, y in part.point_on_surface().coords if text else ():
            draw.text((x, y), text, "white", anchor="mm", stroke_width=2, stroke_fill="black")


def _eight_bits(band: np.ndarray, nodata: float | None) -> np.ndarray:
    if band.dtype == np.uint8:
        return band
    absent = missing(band, nodata)
    measured = telling(band[~absent])
    low, high = np.percentile(measured, (1, 99.5)) if measured.size else (0, 1)
    shares = (np.where(absent, low, band) - low) / ((high - low) or 1)
    return (255 * shares.clip(0, 1)).astype(np.uint8)
