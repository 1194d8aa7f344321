"""Large inputs: a huge raster through `scan`, merging beside SAHI, many labels, large layers."""

import argparse
import io
import json
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio
import torch
from growth import growth
from layers import large_layers
from PIL import Image
from report import peak_gib, save_report
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_iou

from rsdet_reference import Detections, read_dataset, scan
from rsdet_reference.boxes import Objects
from rsdet_reference.imagery import Window
from rsdet_reference.imagery.tiles import tile_grid
from rsdet_reference.inference.merging import merge_tiles

Row = dict[str, Any]
TILE, OVERLAP = 640, 128
SPACING, SIDE = 95, 30  # of the squares in the huge raster; 99,856 of them at 30,000 px


def write_squares(path: Path, side: int) -> None:
    line = (np.arange(side) % SPACING < SIDE).astype(np.uint8) * 255
    place = {"crs": "EPSG:32617", "transform": rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 3e6)}
    layout = {"dtype": "uint8", "tiled": True, "compress": "zstd", "zstd_level": 1}
    with rasterio.open(path, "w", "GTiff", side, side, 3, **place, **layout) as file:
        for top in range(0, side, 256):
            rows = line[top : top + 256, None] & line
            file.write(np.stack([rows] * 3), window=((top, top + len(rows)), (0, side)))


def find_squares(tiles: list[Tensor]) -> list[Detections]:
    """A stand-in detector, which reads the squares off each tile's pixels."""
    results = []
    for tile in tiles:
        xs, ys = (
            np.flatnonzero(np.diff(tile[0].numpy().any(axis), prepend=False, append=False))
            for axis in (0, 1)
        )
        x1, y1 = np.meshgrid(xs[::2], ys[::2])
        x2, y2 = np.meshgrid(xs[1::2], ys[1::2])
        boxes = torch.tensor(np.stack([x1, y1, x2, y2], axis=-1).reshape(-1, 4)).float()
        results.append(Detections(boxes, torch.ones(len(boxes)), torch.zeros(len(boxes)).long()))
    return results


def scan_squares(path: Path) -> Row:
    started = time.perf_counter()
    found = scan(path, find_squares, TILE, OVERLAP)
    seconds = time.perf_counter() - started
    peak = peak_gib()
    return {"boxes": len(found.boxes), "seconds": round(seconds, 2), "peak_gib": peak}


def huge_raster(folder: Path, side: int) -> Row:
    for job, arguments in ((write_squares, [side]), (scan_squares, [])):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # for its own peak memory
            row = fresh.submit(job, folder / "huge.tif", *arguments).result()  # type: ignore[arg-type]
    return {"side": side, "squares": len(range(0, side, SPACING)) ** 2, **row}  # type: ignore[dict-item]


def perfect_tiles(truth: Objects, windows: list[Window]) -> dict[Window, Detections]:
    """The visible part of every object, scored by how much of the object it is."""
    found = {}
    for window in windows:
        parts = truth.shifted(-window[0], -window[1]).clipped(*window[2:])
        shares = parts.areas() / truth.areas()
        found[window] = Detections(parts.boxes, shares, truth.labels).select(shares > 0)
    return found


def sahi_merges(found: dict[Window, Detections]) -> dict[str, Callable[[], Any]]:
    """SAHI's default and its NMS. Making its objects is not timed."""
    from sahi.postprocess.combine import GreedyNMMPostprocess, NMSPostprocess
    from sahi.prediction import ObjectPrediction

    predictions = [
        ObjectPrediction(box, label, str(label), score=score)
        for window, own in found.items()
        for box, score, label in zip(
            *own.shifted(window.left, window.top).as_lists(),
            strict=True,
        )
    ]
    default, nms = GreedyNMMPostprocess(0.5, "IOS", False), NMSPostprocess(0.5, "IOU", False)
    # Each gets its own list, since the default writes its merged boxes into it.
    return {"SAHI": lambda: default([*predictions]), "SAHI, NMS": lambda: nms([*predictions])}


def beside_sahi(name: str, truth: Objects, shape: tuple[int, int]) -> Row:
    grid = tile_grid(*shape, TILE, OVERLAP)
    found = perfect_tiles(truth, [window for row in grid for window in row])
    merges = {"ours": lambda: merge_tiles(grid, found), **sahi_merges(found)}
    seconds: dict[str, list[float]] = {side: [] for side in merges}
    row: Row = {"scene": name, "shape": shape, "objects": len(truth.boxes)}
    for _ in range(3):
        for side, merge in merges.items():
            started = time.perf_counter()
            row[side] = merge()
            seconds[side].append(time.perf_counter() - started)
    for side in merges:
        boxes = row[side].boxes if side == "ours" else [p.bbox.to_xyxy() for p in row[side]]
        whole = (box_iou(truth.boxes, torch.as_tensor(boxes).float()) > 0.9).numpy()
        hits = int(whole[linear_sum_assignment(whole, maximize=True)].sum())
        row[side] = {"lost": len(truth.boxes) - hits, "extra": len(boxes) - hits}
        row[side]["ms"] = round(1000 * median(seconds[side]), 1)
    return row


def side_by_side(samples: list[Any], columns: int) -> tuple[Objects, tuple[int, int]]:
    """One scene from the box layouts of several images."""
    height, width = (max(sample.shape[axis] for sample in samples) for axis in (0, 1))
    places = [divmod(index, columns) for index in range(len(samples))]
    shifts = [torch.tensor([column * width, row * height] * 2) for row, column in places]
    boxes = torch.cat([sample.boxes + by for sample, by in zip(samples, shifts, strict=True)])
    shape = (places[-1][0] + 1) * height, columns * width
    return Objects(boxes, torch.cat([sample.labels for sample in samples])), shape


def many_labels(folder: Path, count: int) -> list[Row]:
    """The same images, with five boxes each, in three formats."""
    Image.new("RGB", (64, 64)).save(content := io.BytesIO(), "JPEG")
    box = "<bndbox><xmin>{}</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    objects = "".join(f"<object><name>a</name>{box.format(x)}</object>" for x in range(5))
    start, end = content.getvalue()[:-2], content.getvalue()[-2:]
    for name in ("images", "labels", "xml"):
        (folder / name).mkdir()
    for n in range(count):
        (folder / f"images/{n}.jpg").write_bytes(start + str(n).encode() + end)  # so no copies
        (folder / f"labels/{n}.txt").write_text("".join(f"0 0.{x} 0.5 0.1 0.1\n" for x in "23456"))
        (folder / f"xml/{n}.xml").write_text(f"<annotation>{objects}</annotation>")
    (folder / "data.yaml").write_text("train: images\nnames: [a]")
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(count)],
        "annotations": [
            {"image_id": n // 5, "category_id": 1, "bbox": [n % 5, 1, 8, 8]}
            for n in range(5 * count)
        ],
        "categories": [{"id": 1, "name": "a"}],
    }
    (folder / "train.json").write_text(json.dumps(document))
    rows = []
    for format in ("coco", "yolo", "voc"):
        started = time.perf_counter()
        images = len(read_dataset(folder, format=format).samples)
        seconds = round(time.perf_counter() - started, 1)
        rows.append({"format": format, "images": images, "seconds": seconds})
    return rows


def large_scenes(folder: Path, data: list[Path], side: int, images: int) -> dict[str, list[Row]]:
    merging = []
    for path in data:
        samples = sorted(read_dataset(path).samples, key=lambda sample: -len(sample.boxes))
        crowded = samples[0]
        merging.append(beside_sahi(crowded.path.name, *side_by_side([crowded], 1)))
        merging.append(beside_sahi(f"16 of {path.name}", *side_by_side((samples * 16)[:16], 4)))
    rasters = [huge_raster(folder, own) for own in (side // 2, side)]
    return {"merging": merging, "rasters": rasters, "labels": many_labels(folder, images)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", type=Path, help="datasets that give the box layouts")
    parser.add_argument("--side", type=int, default=30_000, help="of the huge raster")
    parser.add_argument("--images", type=int, default=100_000, help="whose labels are read")
    parser.add_argument("--layers", action="store_true", help="time large GIS layers instead")
    parser.add_argument("--growth", action="store_true", help="time jobs at two sizes instead")
    parser.add_argument("--features", type=int, default=200_000, help="of the layer that is read")
    parser.add_argument("--detections", type=int, default=1_000_000, help="that are written")
    parser.add_argument("--out", type=Path, default=Path("runs/scenes.json"))
    options = parser.parse_args()

    with TemporaryDirectory() as scratch:
        if options.growth:
            results = growth(Path(scratch))
        elif options.layers:
            results = large_layers(Path(scratch), options.features, options.detections)
        else:
            results = large_scenes(Path(scratch), options.data, options.side, options.images)
    for row in (row for rows in results.values() for row in rows):
        print(row)
    packages = ("pyogrio", "shapely") if options.layers or options.growth else ("sahi",)
    save_report(options.out, results, torch.device("cpu"), "rasterio", *packages)


if __name__ == "__main__":
    main()
