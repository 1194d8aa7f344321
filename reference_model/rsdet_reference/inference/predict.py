"""Predicting on image files, and writing the results."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from rsdet_reference.boxes import Detections
from rsdet_reference.console import progress_bar, say
from rsdet_reference.data import Dataset, read_dataset
from rsdet_reference.data.dataset import Problem
from rsdet_reference.errors import InputError
from rsdet_reference.files import out_folder, write_json
from rsdet_reference.imagery import list_images, open_scene
from rsdet_reference.imagery.drawing import draw_detections
from rsdet_reference.imagery.opening import RASTER_SUFFIXES
from rsdet_reference.inference import outputs
from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.outputs import Record
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.text import folded

FORMAT_VERSION = 1
_PICTURE_MARK = "_boxes"


@dataclass(frozen=True)
class PredictedFiles:
    out: Path
    report: dict[str, Any]  # as written to predictions.json


def predict_files(
    detector: Detector,
    source: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    threshold: float | None = None,
    overwrite: bool = False,
) -> PredictedFiles:
    """Write the results for an image, a folder of images, or those of a COCO JSON file.

    An image that can't be used is listed under `failures`, and the others go ahead.
    """
    threshold = detector.lowest_score(threshold)
    ids, card = _read_source(Path(source), detector.card)
    out = out_folder(out, "runs/predict")
    if (out / "predictions.json").exists() and not overwrite:
        raise InputError(
            f"{out} holds predictions; replace them with --overwrite, or choose another --out"
        )

    images, failures, pictures = [], [], _picture_names(list(ids))
    with progress_bar(quiet=len(ids) == 1) as bar:
        for path in bar.track(list(ids), description="Predicting"):
            try:
                record = _predict(detector, card, path, threshold, out / pictures[path])
                images.append({"image": str(path), "image_id": ids[path], **record})
            except InputError as error:
                failures.append(str(error))
    off_the_map = [Path(image["image"]) for image in images if not image["geojson"]]
    if unplaced := [path.name for path in off_the_map if path.suffix.lower() in RASTER_SUFFIXES]:
        say(str(Problem("No GeoJSON for rasters without a CRS and a geotransform", unplaced)))

    report = {"threshold": threshold, "images": images, "failures": failures}
    report = {"format_version": FORMAT_VERSION, **report}
    write_json(out / "predictions.json", report, indent=1)
    outputs.write_csv(out / "predictions.csv", images)
    outputs.write_coco_results(out / "predictions.coco.json", images)
    return PredictedFiles(out, report)


def _read_source(
    source: Path, card: ModelCard
) -> tuple[Mapping[Path, int | str | None], ModelCard]:
    """The images with their ids for COCO results, and a card with the class ids that fit them."""
    if not source.exists():
        raise InputError(f"{source} does not exist; give an image or a folder of images")
    if source.suffix.lower() == ".json":
        data = read_dataset(source)
        for note in data.notes:
            say(note)
        return {sample.path: sample.id for sample in data.samples}, _with_ids_of(data, card)
    paths = list_images(source) if source.is_dir() else [source]
    if not paths:
        raise InputError(f"{source} holds no images; give the folder that they lie in")
    numbers = {int(path.stem): path for path in paths if path.stem.isdecimal()}
    ids = numbers.items() if len(numbers) == len(paths) else enumerate(paths, start=1)
    return {path: number for number, path in ids}, card


def _with_ids_of(data: Dataset, card: ModelCard) -> ModelCard:
    """By the classes' names. Those that the dataset lacks get ids beyond its own."""
    names, theirs = (list(map(folded, side.class_names)) for side in (card, data))
    if names == theirs:  # in which a name may repeat
        return replace(card, class_ids=data.class_ids)
    ids = dict(zip(theirs, data.class_ids, strict=True))
    spare = count(max(data.class_ids, default=0) + 1)
    return replace(card, class_ids=[ids[name] if name in ids else next(spare) for name in names])


def _picture_names(images: Sequence[Path]) -> dict[Path, str]:
    """Never an image's own name, and different for each, also without the file type."""
    taken, names = {image.stem.casefold() for image in images}, {}
    for image in images:
        stem, number = image.stem + _PICTURE_MARK, 1
        while stem.casefold() in taken:
            number += 1
            stem = f"{image.stem}{_PICTURE_MARK}{number}"
        taken.add(stem.casefold())
        names[image] = stem + (".png" if image.suffix.lower() == ".png" else ".jpg")
    return names


def _predict(
    detector: Detector, card: ModelCard, path: Path, threshold: float, picture: Path
) -> Record:
    with open_scene(path) as scene:
        found = detector.predict(scene, threshold)
        if card.bands.for_scene(scene, detector.options.bands).is_dark(scene):
            say(f"{path} is far darker than the training images. Are its values in another unit?")
        draw_detections(scene, found, detector.class_names).save(picture, quality=92)
        boxes = found.boxes.double().numpy()
        corners = scene.longitudes_and_latitudes(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
        centres = scene.longitudes_and_latitudes((boxes[:, :2] + boxes[:, 2:]) / 2)
    detections, layer = _records(found, card), None
    if corners is not None and centres is not None:
        outputs.write_geojson(layer := picture.with_suffix(".geojson"), detections, corners)
        for record, centre in zip(detections, centres.round(10).tolist(), strict=True):
            record["centre"] = centre
    return {
        "picture": picture.name,
        "geojson": layer and layer.name,
        "width": scene.width,
        "height": scene.height,
        "tile": detector.tile_for(scene.height, scene.width),
        "detections": detections,
    }


def _records(found: Detections, card: ModelCard) -> list[Record]:
    return [
        {
            "box": [round(value, 2) for value in box],
            "score": round(score, 4),
            "class": card.class_names[label],
            "category_id": card.class_ids[label],
        }
        for box, score, label in zip(*(part.tolist() for part in found), strict=True)
    ]
