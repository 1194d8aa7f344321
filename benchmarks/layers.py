"""Large layers: reading 200,000 features over 500 scenes, and writing a million detections."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import rasterio
import shapely
import torch
from report import peak_gib

from rsdet_reference import Detections, Detector, predict_files, read_dataset
from rsdet_reference.geo.place import reprojected
from rsdet_reference.models.weights import ModelCard

Row = dict[str, Any]
UTM, CORNER = "EPSG:32617", np.array([4e5, 3e6])
COLUMNS, ROWS, SIDE, STEP = 25, 20, 256, 240  # so that neighbouring scenes overlap
SIDES = 8  # of each feature


class Squares(Detector):
    """A stand-in that finds a square in every cell of a grid on the ground."""

    def __init__(self, count: int) -> None:
        card = ModelCard("squares", {}, ["oak", "pine"], [1, 2], SIDE, "none", False)
        super().__init__(None, card)  # type: ignore[arg-type]
        self.pitch, self.found = SIDE * (COLUMNS * ROWS / count) ** 0.5, 0

    def run(self, image: Any, *_: Any) -> Detections:
        starts = (image.place.grid[:, 2] - CORNER) * [1, -1]
        xs, ys = (torch.arange(-start % self.pitch, SIDE, self.pitch) for start in starts)
        corners = torch.cartesian_prod(xs, ys).float()
        boxes = torch.cat([corners, corners + 0.7 * self.pitch], dim=1).clamp(max=SIDE)
        self.found += len(boxes)
        return Detections(boxes, torch.rand(len(boxes)), torch.ones(len(boxes)).long())


def write_scenes(folder: Path) -> None:
    folder.mkdir()
    for index, (row, column) in enumerate(np.ndindex(ROWS, COLUMNS)):
        x, y = CORNER + STEP * np.array([column, -row])
        place = {"crs": UTM, "transform": rasterio.Affine(1, 0, x, 0, -1, y), "dtype": "uint8"}
        with rasterio.open(folder / f"{index}.tif", "w", "GTiff", SIDE, SIDE, 3, **place) as file:
            file.write(np.random.default_rng(index).integers(90, 99, (3, SIDE, SIDE), np.uint8))


def write_features(path: Path, count: int) -> None:
    """Octagons of two classes, in another CRS than the scenes'."""
    random, angles = np.random.default_rng(0), np.arange(SIDES) * 2 * np.pi / SIDES
    centres = CORNER + random.uniform(0, STEP, (count, 1, 2)) * [COLUMNS, -ROWS]
    rings = (
        centres + random.uniform(2, 4, (count, SIDES, 1)) * np.c_[np.cos(angles), np.sin(angles)]
    )
    shapes = shapely.to_wkb(shapely.polygons(reprojected(rings, UTM, "EPSG:4326")))
    species = random.choice(np.array(["oak", "pine"], object), count)
    pyogrio.raw.write(
        path, shapes, [species], ["species"], geometry_type="Polygon", crs="EPSG:4326"
    )


def timed(job: Callable[[], Row]) -> Row:
    wall, cpu = time.perf_counter(), time.process_time()
    row = job()
    seconds = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    return row | {name: round(value, 1) for name, value in seconds.items()}


def reading(scenes: Path, suffix: str, count: int) -> Row:
    write_features(layer := scenes.with_name(f"{count}{suffix}"), count)

    def job() -> Row:
        samples = read_dataset(scenes, labels=layer).samples
        return {"scenes": len(samples), "boxes": sum(len(sample.boxes) for sample in samples)}

    return {"layer": suffix, "features": count, **timed(job)}


def writing(scenes: Path, count: int) -> Row:
    def job() -> Row:
        predict_files(own := Squares(count), scenes, out := scenes.with_name("out"), threshold=0)
        layer = pyogrio.read_info(out / "predictions.gpkg")
        return {"detections": own.found, "in_the_layer": layer["features"]}

    return timed(job) | {"peak_gib": peak_gib()}


def large_layers(folder: Path, features: int, detections: int) -> dict[str, list[Row]]:
    write_scenes(scenes := folder / "scenes")
    cases = [(".gpkg", features // 10), (".gpkg", features), (".geojson", features)]
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # for its own peak memory
        written = fresh.submit(writing, scenes, detections).result()
    return {"reading": [reading(scenes, *case) for case in cases], "writing": [written]}
