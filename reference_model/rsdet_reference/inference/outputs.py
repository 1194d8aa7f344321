"""Detections as files for other programs: CSV, COCO results and GeoJSON."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rsdet_reference.files import replacing, write_json
from rsdet_reference.text import as_cell

Record = dict[str, Any]  # an image or a detection, as predictions.json has them


def write_csv(path: Path, images: Sequence[Record]) -> None:
    header = "image class category_id score x1 y1 x2 y2 longitude latitude"
    text = {"newline": "", "encoding": "utf-8", "errors": "backslashreplace"}
    with replacing(path) as partial, partial.open("w", **text) as file:  # type: ignore[call-overload]
        writer = csv.writer(file)
        writer.writerow(header.split())
        for image in images:
            for found in image["detections"]:
                names = as_cell(image["image"]), as_cell(found["class"])
                place = *found["box"], *found.get("centre", ("", ""))
                writer.writerow([*names, found["category_id"], found["score"], *place])


def write_coco_results(path: Path, images: Sequence[Record]) -> None:
    results = []
    for image in images:
        for found in image["detections"]:
            x1, y1, x2, y2 = found["box"]
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            ids = {"image_id": image["image_id"], "category_id": found["category_id"]}
            results.append({**ids, "bbox": box, "score": found["score"]})
    write_json(path, results)


def write_geojson(path: Path, detections: Sequence[Record], corners: np.ndarray) -> None:
    """`corners` holds four longitudes and latitudes for each box, in order around it."""
    features = []
    for found, ring in zip(detections, corners, strict=True):
        # A box on the antimeridian goes on past it, and not around the globe.
        ring = np.column_stack([np.unwrap(ring[:, 0], period=360), ring[:, 1]])
        (ax, ay), (bx, by) = ring[1] - ring[0], ring[2] - ring[0]
        points = (ring if ax * by > ay * bx else ring[::-1]).round(10).tolist()  # anticlockwise
        geometry = {"type": "Polygon", "coordinates": [[*points, points[0]]]}
        properties = {name: found[name] for name in ("class", "category_id", "score")}
        features.append({"type": "Feature", "geometry": geometry, "properties": properties})
    write_json(path, {"type": "FeatureCollection", "features": features})
