"""Detections as files for other programs: CSV, COCO results and GeoJSON."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry import mapping
from shapely.geometry.polygon import orient

from rsdet_reference.boxes import Detections
from rsdet_reference.files import replacing, write_json
from rsdet_reference.imagery.place import Place, unwrapped
from rsdet_reference.text import as_cell

_COLUMNS = "image class category_id score x1 y1 x2 y2 longitude latitude"

Record = dict[str, Any]  # an image or a detection, as predictions.json has them


def write_csv(path: Path, images: Sequence[Record]) -> None:
    with replacing(path) as partial:
        partial.write_bytes(as_csv(images))


def as_csv(images: Sequence[Record], header: bool = True) -> bytes:
    writer = csv.writer(text := io.StringIO())
    if header:
        writer.writerow(_COLUMNS.split())
    for image in images:
        for found in image["detections"]:
            names = as_cell(image["image"]), as_cell(found["class"])
            place = *found["box"], *found.get("centre", ("", ""))
            writer.writerow([*names, found["category_id"], found["score"], *place])
    return text.getvalue().encode(errors="backslashreplace")


def write_coco_results(path: Path, images: Sequence[Record]) -> None:
    results = []
    for image in images:
        for found in image["detections"]:
            x1, y1, x2, y2 = found["box"]
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            ids = {"image_id": image["image_id"], "category_id": found["category_id"]}
            results.append({**ids, "bbox": box, "score": found["score"]})
    write_json(path, results)


def put_on_the_map(path: Path, records: Sequence[Record], found: Detections, place: Place) -> bool:
    """Write GeoJSON and give each record its centre, unless the CRS has no way to WGS 84."""
    boxes = np.vstack([[0, 0, place.width, place.height], found.boxes.double().numpy()])
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    corners[0] = corners[0].mean(axis=0)  # the scene's centre, which answers for one without boxes
    points = place.in_degrees(np.hstack([corners, corners.mean(axis=1, keepdims=True)]))
    if points is None:
        return False
    features = []
    for record, own in zip(records, points[1:].round(10), strict=True):
        properties = {name: record[name] for name in ("class", "category_id", "score")}
        features.append(
            {"type": "Feature", "geometry": _geometry(own[:4]), "properties": properties}
        )
        record["centre"] = own[4].tolist()
    write_json(path, {"type": "FeatureCollection", "features": features})
    return True


def _geometry(corners: np.ndarray) -> Record:
    """As RFC 7946 asks: anticlockwise, and cut in two at the antimeridian."""
    ring = unwrapped(corners) if np.ptp(corners[:, 0]) > 180 else corners
    if abs(ring[:, 0]).max() > 180:
        shifted = (translate(shapely.Polygon(ring), turn) for turn in (-360, 0, 360))
        parts = (part & shapely.box(-180, -90, 180, 90) for part in shifted)
        return mapping(shapely.MultiPolygon([orient(part) for part in parts if part.area]))
    (ax, ay), (bx, by) = ring[1] - ring[0], ring[2] - ring[0]
    points = (ring if ax * by > ay * bx else ring[::-1]).tolist()
    return {"type": "Polygon", "coordinates": [[*points, points[0]]]}
