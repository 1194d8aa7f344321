"""How time and memory grow with the job: each at a usual size, and at ten times that."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import rasterio
import shapely
import torch
from report import peak_gib
from scipy import ndimage
from shapely.geometry import mapping
from torch import Tensor

from rsdet_reference import Detections, Detector, evaluate, read_dataset
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.imagery.bands import fit_bands
from rsdet_reference.imagery.scale import Scale
from rsdet_reference.models.base import Proposer
from rsdet_reference.models.detr.config import AERIAL_RECIPES
from rsdet_reference.models.weights import ModelCard

Row = dict[str, Any]
Job = Callable[[], object]
UTM, QUERIES = "EPSG:32617", 300


class Squares(Proposer):
    """A stand-in that finds bright squares, and fills its other queries with unlikely boxes."""

    config: Any = SimpleNamespace(queries=10**6)

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        spots = ndimage.find_objects(ndimage.label(images[0, 0].numpy() > 0.5)[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spots]).view(-1, 4)
        corners = torch.rand(max(0, QUERIES - len(boxes)), 2) * (min(images.shape[2:]) - 12)
        scores = torch.cat([torch.ones(len(boxes)), torch.rand(len(corners)) / 20])
        return torch.cat([boxes, torch.cat([corners, corners + 12], 1)])[None], scores[None]

    def choose(self, boxes: Tensor, scores: Tensor, threshold: float | None) -> Detections:
        return Detections(boxes, scores, torch.zeros(len(boxes)).long())


def write_site(path: Path, rows: int, step: int, left: int = 0, bands: int = 1) -> None:
    """A scene of rows × rows squares, and their layer beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    line = (np.arange(rows * step) % step < step // 4).astype("u1" if bands == 1 else "u2")
    grid, side = rasterio.Affine(1, 0, 4e5 + left, 0, -1, 3e6), len(line)
    layout = {"crs": UTM, "transform": grid, "dtype": line.dtype, "tiled": True, "compress": "zstd"}
    with rasterio.open(path, "w", "GTiff", side, side, bands, **layout) as file:
        for top in range(0, side, 256):
            strip = (line[top : top + 256, None] & line) * 200 + 1 + left % 41
            file.write(np.stack([strip] * bands), window=((top, top + len(strip)), (0, side)))
    x, y = np.indices((rows, rows)).reshape(2, -1) * step
    squares = shapely.box(grid.c + x, grid.f - y - step // 4, grid.c + x + step // 4, grid.f - y)
    features = [{"type": "Feature", "geometry": mapping(square)} for square in squares]
    layer = {"type": "FeatureCollection", "crs": UTM, "features": features}
    path.with_suffix(".geojson").write_text(json.dumps(layer))


def detector(tile: int, **card: Any) -> Detector:
    about = ModelCard("squares", {}, ["a"], [1], 512, "none", False, scale=Scale(tile), **card)
    return Detector(Squares(), about)


def scoring(folder: Path, objects: int) -> Job:
    write_site(folder / "test/a.tif", round(objects**0.5), 64)
    return lambda: evaluate(detector(512), folder).report()


def layer_for_each_tile(folder: Path, tiles: int) -> Job:
    for number in range(tiles):
        write_site(folder / f"tile_{number}.tif", 2, 32, left=100 * number)
    return lambda: read_dataset(folder)


def hundred_batches(folder: Path, features: int) -> Job:
    write_site(folder / "a.tif", round(features**0.5), 40)
    samples, recipe = read_dataset(folder).split("train"), AERIAL_RECIPES["default"]
    batches = Batches(samples, recipe, 0, scale=Scale(recipe.size), most_objects=QUERIES)
    every = (batch for epoch in range(100) for batch in batches.of_epoch(epoch))
    return lambda: sum(1 for _ in islice(every, 100))


def one_large_tile(folder: Path, megapixels: int) -> Job:
    write_site(path := folder / "a.tif", 4, step := round(250 * megapixels**0.5), bands=5)
    return lambda: detector(4 * step, bands=fit_bands([path])).predict(path)


JOBS = {scoring: 5000, layer_for_each_tile: 300, hundred_batches: 7500, one_large_tile: 16}


def measured(prepare: Callable[[Path, int], Job], folder: Path, size: int) -> Row:
    torch.set_num_threads(1)
    job, started = prepare(folder, size), time.perf_counter()
    job()
    seconds = round(time.perf_counter() - started, 1)
    return {"job": prepare.__name__, "size": size, "seconds": seconds, "peak_gib": peak_gib()}


def growth(folder: Path) -> dict[str, list[Row]]:
    rows: list[Row] = []
    for prepare, usual in JOBS.items():
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # for its own peak memory
                rows.append(fresh.submit(measured, prepare, folder / str(len(rows)), size).result())
    return {"growth": rows}
