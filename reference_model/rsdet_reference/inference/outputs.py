"""Detections as files for other programs: JSON, CSV, COCO and DOTA results, and GeoJSON."""

import csv
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry import mapping
from shapely.geometry.polygon import orient

from rsdet_reference.boxes import Detections
from rsdet_reference.files import stream_json, writing
from rsdet_reference.geo.map_boxes import AT_ONCE
from rsdet_reference.geo.measures import MEASURES, measures
from rsdet_reference.geo.place import Place, unwrapped
from rsdet_reference.inference.dota_results import task_1_files
from rsdet_reference.inference.records import Record, Records, streamed
from rsdet_reference.text import as_cell

REPORT, TABLE, _COCO = "predictions.json", "predictions.csv", "predictions.coco.json"
DOTA = "predictions.dota.zip"
FILES = REPORT, TABLE, _COCO, DOTA

_COLUMNS = "image class category_id score x1 y1 x2 y2 longitude latitude"
_CORNERS = [f"corner{number}_{axis}" for number in range(1, 5) for axis in "xy"]


def write_csv(path: Path, images: Sequence[Record], oriented: bool) -> None:
    with writing(path) as partial, partial.open("wb") as file:
        file.writelines(csv_lines(images, oriented))


def csv_lines(images: Sequence[Record], oriented: bool, header: bool = True) -> Iterator[bytes]:
    # The writer answers with what its file does, and this one gives the line back.
    encoded = SimpleNamespace(write=lambda line: line.encode(errors="backslashreplace"))
    line = csv.writer(encoded).writerow
    if header:
        yield line(_COLUMNS.split() + [*_CORNERS, *MEASURES] * oriented)
    for image in images:
        for found in image["detections"]:
            names = as_cell(image["image"]), as_cell(found["class"])
            place = [*found["box"], *found.get("centre", ("", ""))]
            if oriented:
                place += [*chain(*found["corners"]), *(found.get(name, "") for name in MEASURES)]
            yield line([*names, found["category_id"], found["score"], *place])


def write_results(out: Path, report: Record, class_names: Sequence[str]) -> None:
    """The files that can't grow as the images are done."""
    stream_json(out / REPORT, report | {"images": map(streamed, report["images"])})
    _write_coco(out / _COCO, report["images"])
    if report["oriented"]:
        _write_dota(out / DOTA, report["images"], class_names)


def _write_coco(path: Path, images: Sequence[Record]) -> None:
    def result(image: Record, found: Record) -> Record:
        x1, y1, x2, y2 = found["box"]
        ids = {"image_id": image["image_id"], "category_id": found["category_id"]}
        box = {"bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)], "score": found["score"]}
        turned = {"segmentation": [list(chain(*found["corners"]))]} if "corners" in found else {}
        return ids | box | turned

    stream_json(path, (result(image, found) for image in images for found in image["detections"]))


def _write_dota(path: Path, images: Sequence[Record], class_names: Sequence[str]) -> None:
    paths = [Path(image["image"]) for image in images]
    rows = (
        (Path(image["image"]), found["class"], found["score"], found["corners"])
        for image in images
        for found in image["detections"]
    )
    with writing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in task_1_files(rows, paths, class_names).items():
            archive.writestr(name, content)


def put_on_the_map(path: Path, records: Records, found: Detections, place: Place) -> bool:
    """Write GeoJSON, and give each record its centre and a rotated box its measures.

    Returns False, and does nothing, if the CRS has no way to WGS 84.
    """
    if place.in_degrees(np.array([[place.width / 2, place.height / 2]])) is None:
        return False
    rings, centres = [], []
    for corners in (own.double().numpy() for own in found.outlines().split(AT_ONCE)):
        points = place.in_degrees(np.hstack([corners, corners.mean(axis=1, keepdims=True)]))
        if points is None:
            return False
        rings.append(points[:, :4])
        centres.append(points[:, 4].round(10))
    if found.corners is not None:
        measured = np.concatenate([measures(own) for own in rings])
        records.columns.update(zip(MEASURES, measured.T, strict=True))
    names = ("class", "category_id", "score", *MEASURES)
    shown = Records({name: records.columns[name] for name in names if name in records.columns})
    geometries = chain.from_iterable(map(_geometries, rings))
    features = (
        {"type": "Feature", "geometry": geometry, "properties": properties}
        for geometry, properties in zip(geometries, shown, strict=True)
    )
    stream_json(path, {"type": "FeatureCollection", "features": features})
    records.columns["centre"] = np.concatenate(centres)
    return True


def _geometries(corners: np.ndarray) -> Iterator[Record]:
    """As RFC 7946 asks: anticlockwise, and cut in two at the antimeridian."""
    rings = unwrapped(corners).round(10)
    (ax, ay), (bx, by) = (rings[:, 1] - rings[:, 0]).T, (rings[:, 2] - rings[:, 0]).T
    rings = np.where((ax * by > ay * bx)[:, None, None], rings, rings[:, ::-1])
    for ring, beyond in zip(rings, abs(rings[..., 0]).max(axis=1) > 180, strict=True):
        if beyond:
            shifted = (translate(shapely.Polygon(ring), turn) for turn in (-360, 0, 360))
            parts = (part & shapely.box(-180, -90, 180, 90) for part in shifted)
            yield mapping(shapely.MultiPolygon([orient(part) for part in parts if part.area]))
        else:
            points = ring.tolist()
            yield {"type": "Polygon", "coordinates": [[*points, points[0]]]}
