"""Predicting on image files, and writing the results."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rsdet_reference.boxes import Detections
from rsdet_reference.console import progress_bar
from rsdet_reference.errors import InputError
from rsdet_reference.files import new_folder, replacing
from rsdet_reference.images import list_images, load_image
from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.drawing import draw_detections
from rsdet_reference.models.weights import ModelCard

FORMAT_VERSION = 1
RESULTS_NAME = "predictions.json"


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
) -> PredictedFiles:
    """Write predictions.json, and a picture for each image in `source`, a file or a folder.

    An image that can't be read is listed under `failures`, and the others go ahead.
    """
    threshold = detector.lowest_score(threshold)
    source = Path(source)
    if not source.exists():
        raise InputError(f"{source} does not exist; give an image or a folder of images")
    paths = list_images(source) if source.is_dir() else [source]
    if not paths:
        raise InputError(f"{source} holds no images; give the folder that they lie in")
    out = new_folder(Path("runs/predict")) if out is None else Path(out)
    out.mkdir(parents=True, exist_ok=True)

    images, failures = [], []
    with progress_bar() as bar:
        for path in bar.track(paths, description="Predicting"):
            try:
                pixels = load_image(path)
            except InputError as error:
                failures.append(str(error))
                continue
            found = detector.predict(pixels, threshold)
            picture = out / _picture_name(path)
            draw_detections(pixels, found, detector.class_names).save(picture, quality=92)
            images.append(
                {
                    "image": str(path),
                    "picture": picture.name,
                    "width": pixels.shape[2],
                    "height": pixels.shape[1],
                    "detections": _records(found, detector.card),
                }
            )

    report = {
        "format_version": FORMAT_VERSION,
        "threshold": threshold,
        "images": images,
        "failures": failures,
    }
    with replacing(out / RESULTS_NAME) as partial:
        partial.write_text(json.dumps(report, indent=1), encoding="utf-8")
    return PredictedFiles(out, report)


def _picture_name(image: Path) -> str:
    """Never the image's own name, and different for a.jpg and a.png."""
    if image.suffix in (".jpg", ".png"):
        return f"{image.stem}_boxes{image.suffix}"
    return f"{image.name}_boxes.jpg"


def _records(found: Detections, card: ModelCard) -> list[dict[str, Any]]:
    return [
        {
            "box": [round(value, 2) for value in box],
            "score": round(score, 4),
            "class": card.class_names[label],
            "category_id": card.class_ids[label],
        }
        for box, score, label in zip(*(part.tolist() for part in found), strict=True)
    ]
