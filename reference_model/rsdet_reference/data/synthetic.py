"""Generated aerial-looking scenes, saved as a COCO dataset, for the demo and the tests."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

OVERSAMPLING = 3  # drawn this much larger and then shrunk, which smooths the edges

Colour = tuple[int, ...]
Shape = list[tuple[np.ndarray, Colour]]  # polygons within the unit circle; the first is the outline
Labelled = tuple[list[float], list[float], int]  # an upright box, four corners and a label


def write_scenes(folder: Path, counts: Mapping[str, int], size: int = 128, seed: int = 0) -> None:
    """Write `counts[split]` scenes to each `folder/split`, with an annotations.json.

    Each object has its upright box, and its rotated box as a polygon.
    """
    random = np.random.default_rng(seed)
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(_SHAPES)]
    for split, count in counts.items():
        (folder / split).mkdir(parents=True)
        images: list[dict[str, object]] = []
        annotations: list[dict[str, object]] = []
        for number in range(1, count + 1):
            picture, objects = make_scene(random, size)
            name = f"{number:04}.jpg"
            picture.save(folder / split / name, quality=92)
            images.append({"id": number, "file_name": name, "width": size, "height": size})
            for (x1, y1, x2, y2), corners, label in objects:
                ids = {"id": len(annotations) + 1, "image_id": number, "category_id": label + 1}
                shapes = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [corners]}
                annotations.append(ids | shapes)
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / split / "annotations.json").write_text(json.dumps(document))


def make_scene(random: Generator, size: int) -> tuple[Image.Image, list[Labelled]]:
    """Fields, roads and water, with ships on the water and airplanes and tanks on land."""
    side = size * OVERSAMPLING
    picture, water = _terrain(random, side)
    draw = ImageDraw.Draw(picture)
    placed: list[tuple[np.ndarray, float]] = []
    objects = []
    for _ in range(random.integers(3, 10)):
        radius = side * random.uniform(0.055, 0.1)
        centre = random.uniform(radius, side - radius, 2)
        if any(np.linalg.norm(centre - other) < radius + reach for other, reach in placed):
            continue
        placed.append((centre, radius))
        label = 1 if water[int(centre[1]), int(centre[0])] else int(random.choice([0, 2]))
        angle = random.uniform(0, 2 * np.pi)
        objects.append(draw_object(draw, random, label, centre, radius, angle))
    return picture.reduce(OVERSAMPLING), objects


def draw_object(
    draw: ImageDraw.ImageDraw,
    random: Generator,
    label: int,
    centre: np.ndarray,
    radius: float,
    angle: float,
) -> Labelled:
    """On an oversampled picture. The labels are for the picture after it is shrunk."""
    turn = radius * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    name, make = list(_SHAPES.items())[label]
    shape = make(random)
    outline = shape[0][0] @ turn + centre
    draw.polygon((outline + radius * 0.1).ravel().tolist(), fill=(35, 42, 40))  # its shadow
    for polygon, colour in shape:
        draw.polygon((polygon @ turn + centre).ravel().tolist(), fill=colour)
    upright = _corners_around(outline)
    corners = upright if name == "storage tank" else _corners_around(shape[0][0]) @ turn + centre
    box, corners = ((own.ravel() / OVERSAMPLING).round(2) for own in (upright[::2], corners))
    return box.tolist(), corners.tolist(), label


def _corners_around(points: np.ndarray) -> np.ndarray:
    (x1, y1), (x2, y2) = points.min(axis=0), points.max(axis=0)
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])


def _terrain(random: Generator, side: int) -> tuple[Image.Image, np.ndarray]:
    def noise(cells: int) -> np.ndarray:
        coarse = Image.fromarray(random.normal(size=(cells, cells)).astype(np.float32))
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))

    land = Image.new("RGB", (side, side), (98, 116, 72))
    draw = ImageDraw.Draw(land)
    for _ in range(12):  # fields, and last a few roofs
        corner, extent = random.uniform(-0.2, 1, 2) * side, random.uniform(0.15, 0.5, 2) * side
        crop = np.array([[78, 108, 60], [140, 130, 88], [120, 104, 80]])[random.integers(3)]
        draw.rectangle([*corner, *(corner + extent)], fill=_vary(random, crop))
    for _ in range(2):
        start, end = random.uniform(0, side, 2)
        road = (0, start, side, end) if random.random() < 0.5 else (start, 0, end, side)
        draw.line(road, fill=(126, 126, 122), width=side // 35)
    for _ in range(4):
        corner, extent = random.uniform(0, side, 2), random.uniform(0.03, 0.09, 2) * side
        draw.rectangle([*corner, *(corner + extent)], fill=_vary(random, np.array([175, 150, 140])))

    water = noise(3) + 0.15 * noise(9) > 0.5
    pixels = np.where(water[..., None], _vary(random, np.array([38, 72, 98])), np.asarray(land))
    pixels = pixels + (5 * noise(16) + 4 * noise(side // 4))[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), water


def _vary(random: Generator, colour: np.ndarray) -> Colour:
    return tuple((colour + random.integers(-14, 15) + random.integers(-6, 7, 3)).tolist())


def _mirrored(*half: tuple[float, float]) -> np.ndarray:
    return np.array([*half, *((x, -y) for x, y in reversed(half))])


def _airplane(random: Generator) -> Shape:
    wing = (0.3, 0.13), (-0.2, 0.95), (-0.38, 0.92), (-0.15, 0.13)
    tail = (-0.65, 0.1), (-0.88, 0.42), (-0.97, 0.2)
    return [(_mirrored((1, 0), (0.8, 0.13), *wing, *tail), _vary(random, np.full(3, 225)))]


def _ship(random: Generator) -> Shape:
    hull = _mirrored((1, 0), (0.55, 0.28), (-0.95, 0.28))
    deck = _mirrored((0.5, 0.17), (-0.45, 0.17))
    return [(hull, _vary(random, np.full(3, 200))), (deck, _vary(random, np.array([150, 84, 66])))]


def _storage_tank(random: Generator) -> Shape:
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    rim, roof = _vary(random, np.full(3, 222)), _vary(random, np.full(3, 185))
    return [(0.8 * circle, rim), (0.6 * circle, roof)]


_SHAPES: dict[str, Callable[[Generator], Shape]] = {
    "airplane": _airplane,
    "ship": _ship,
    "storage tank": _storage_tank,
}
