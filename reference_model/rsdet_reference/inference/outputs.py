"""Detections as files for other programs: JSON, CSV, COCO and DOTA results, and GeoJSON."""

import csv
import io
import zipfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry import mapping
from shapely.geometry.polygon import orient

from rsdet_reference.boxes import Detections
from rsdet_reference.files import replacing, stream_json
from rsdet_reference.imagery.measures import MEASURES, measures
from rsdet_reference.imagery.place import Place, unwrapped
from rsdet_reference.inference.dota_results import task_1_files
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.text import as_cell

_COLUMNS = "image class category_id score x1 y1 x2 y2 longitude latitude"
_CORNERS = [f"corner{number}_{axis}" for number in range(1, 5) for axis in "xy"]

Record = dict[str, Any]  # an image or a detection, as predictions.json has them


def as_records(found: Detections, card: ModelCard) -> list[Record]:
    records: list[Record] = [
        {
            "box": [round(value, 2) for value in box],
            "score": round(score, 4),
            "class": card.class_names[label],
            "category_id": card.class_ids[label],
        }
        for box, score, label in zip(*(part.tolist() for part in found), strict=True)
    ]
    if found.corners is not None:
        for record, corners in zip(records, found.corners.tolist(), strict=True):
            record["corners"] = [[round(x, 2), round(y, 2)] for x, y in corners]
    return records


def write_csv(path: Path, images: Sequence[Record], oriented: bool) -> None:
    with replacing(path) as partial:
        partial.write_bytes(as_csv(images, oriented))


def as_csv(images: Sequence[Record], oriented: bool, header: bool = True) -> bytes:
    writer = csv.writer(text := io.StringIO())
    if header:
        writer.writerow(_COLUMNS.split() + [*_CORNERS, *MEASURES] * oriented)
    for image in images:
        for found in image["detections"]:
            names = as_cell(image["image"]), as_cell(found["class"])
            place = [*found["box"], *found.get("centre", ("", ""))]
            if oriented:
                place += [*chain(*found["corners"]), *(found.get(name, "") for name in MEASURES)]
            writer.writerow([*names, found["category_id"], found["score"], *place])
    return text.getvalue().encode(errors="backslashreplace")


def write_report(path: Path, report: Record) -> None:
    images = (image | {"detections": iter(image["detections"])} for image in report["images"])
    stream_json(path, report | {"images": images})


def write_coco_results(path: Path, images: Sequence[Record]) -> None:
    def result(image: Record, found: Record) -> Record:
        x1, y1, x2, y2 = found["box"]
        ids = {"image_id": image["image_id"], "category_id": found["category_id"]}
        box = {"bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)], "score": found["score"]}
        turned = {"segmentation": [list(chain(*found["corners"]))]} if "corners" in found else {}
        return ids | box | turned

    stream_json(path, (result(image, found) for image in images for found in image["detections"]))


def write_dota_results(path: Path, images: Sequence[Record], class_names: Sequence[str]) -> None:
    rows = (
        (Path(image["image"]), found["class"], found["score"], found["corners"])
        for image in images
        for found in image["detections"]
    )
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in task_1_files(rows, class_names).items():
            archive.writestr(name, content)


def put_on_the_map(path: Path, records: Sequence[Record], found: Detections, place: Place) -> bool:
    """Write GeoJSON, and give each record its centre and a rotated box its measures.

    Returns False, and does nothing, if the CRS has no way to WGS 84.
    """
    middle = np.full((1, 4, 2), [place.width / 2, place.height / 2])  # for a scene without boxes
    corners = np.vstack([middle, found.outlines().double().numpy()])
    points = place.in_degrees(np.hstack([corners, corners.mean(axis=1, keepdims=True)]))
    if points is None:
        return False
    if found.corners is not None:
        for record, own in zip(records, measures(points[1:, :4]).tolist(), strict=True):
            record.update(zip(MEASURES, own, strict=True))
    for record, centre in zip(records, points[1:, 4].round(10), strict=True):
        record["centre"] = centre.tolist()
    shown = ("class", "category_id", "score", *MEASURES)
    features = (
        {
            "type": "Feature",
            "geometry": _geometry(own.round(10)),
            "properties": {name: record[name] for name in shown if name in record},
        }
        for record, own in zip(records, points[1:, :4], strict=True)
    )
    stream_json(path, {"type": "FeatureCollection", "features": features})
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
