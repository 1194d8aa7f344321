"""The whole path on generated scenes: make data, train, score, and draw."""

import os
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from rsdet_reference.console import say
from rsdet_reference.data import Sample
from rsdet_reference.data.synthetic import write_scenes
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.evaluation import Evaluation, evaluate
from rsdet_reference.files import out_folder
from rsdet_reference.imagery.drawing import save_picture
from rsdet_reference.inference import Detector, draw_detections
from rsdet_reference.training import train

_SIZE = 128
_COLUMNS, _ROWS, _ZOOM = 4, 2, 3


@dataclass(frozen=True)
class Demo:
    weights: Path
    picture: Path
    evaluation: Evaluation


def run_demo(
    out: str | os.PathLike[str] | None = None, *, epochs: int = 4, scenes: int = 600
) -> Demo:
    """Train orsso-detr-nano from random weights on `scenes` scenes, and score it on new ones."""
    require_at_least(1, epochs=epochs, scenes=scenes)
    out = out_folder(out, "runs/demo")
    if any(out.iterdir()):
        raise InputError(f"{out} is not empty; choose another --out")

    data = out / "scenes"
    say(f"Generating scenes in {data}")
    write_scenes(data, {"train": scenes, "test": max(_COLUMNS * _ROWS, scenes // 6)}, _SIZE)
    weights = train(
        data,
        out,
        model="orsso-detr-nano",
        overlap_hint=True,
        init="none",
        epochs=epochs,
        size=_SIZE,
        batch=8,
        lr=2e-3,
    )
    detector = Detector.load(weights)
    evaluation = evaluate(detector, data)
    picture = out / "detections.png"
    save_picture(_contact_sheet(detector, evaluation.dataset.split("test")), picture)
    return Demo(weights, picture, evaluation)


def _contact_sheet(detector: Detector, samples: list[Sample]) -> Image.Image:
    side, gap = _SIZE * _ZOOM, 4
    sheet = Image.new("RGB", (_COLUMNS * (side + gap) - gap, _ROWS * (side + gap) - gap), "white")
    for index, sample in enumerate(samples[: _COLUMNS * _ROWS]):
        found = detector.predict(sample.path)
        with Image.open(sample.path) as scene:
            enlarged = scene.resize((side, side))
        found = found.rescaled((1, 1), (_ZOOM, _ZOOM))
        row, column = divmod(index, _COLUMNS)
        corner = (column * (side + gap), row * (side + gap))
        sheet.paste(draw_detections(enlarged, found, detector.class_names), corner)
    return sheet
