"""Exporting a model, and keeping the file only if it agrees with PyTorch."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from rsdet_reference.config import Format
from rsdet_reference.console import say
from rsdet_reference.data import Dataset
from rsdet_reference.data.dataset import evenly_spread
from rsdet_reference.data.loading.images import Sources
from rsdet_reference.data.loading.tiles import draws_in_an_epoch
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.evaluation import average_precisions
from rsdet_reference.evaluation.held_out import dataset_as_trained
from rsdet_reference.exporting.graphs import to_onnx, write_graph
from rsdet_reference.files import refuse_to_replace, writing
from rsdet_reference.imagery.sizing import as_floats, resize
from rsdet_reference.inference import Detector
from rsdet_reference.inference.exported import SUFFIXES, ExportedModel
from rsdet_reference.models import DetectionModel
from rsdet_reference.models.base import Proposer

TOLERANCE = 1e-3  # in scores, and in boxes as shares of the input's side
_CALIBRATION_IMAGES, _SCORED_IMAGES = 100, 200
_COMPARED_ROWS, _EXACT_ROWS = 100, 10


def export(
    weights: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    format: Literal["onnx", "openvino"] | None = None,
    int8: bool = False,
    data: str | os.PathLike[str] | None = None,
    data_format: Format | None = None,
    max_loss: float = 1.0,
    size: int | None = None,
    queries: int | None = None,
    trust: Sequence[str] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Export as `rsdet export` does. Returns the `path`, and the figures of the check.

    `max_loss` is the most AP, in percentage points, that int8 may lose on `data`. `reading` holds
    the fields of `ReadingOptions`.
    """
    require_at_least(0, max_loss=max_loss)
    if int8 and data is None:
        raise InputError("--int8 calibrates on training images; name their dataset with --data")
    path = _destination(Path(weights), out, format, int8)
    refuse_to_replace([path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path])
    detector = Detector.load(
        weights, size=size, queries=queries, device="cpu", precision="32-true", trust=trust
    )
    if not isinstance(model := detector.model, DetectionModel):
        raise InputError(f"{weights} is exported already; give a training run's weights")
    card = replace(detector.card, config=detector.card.config | {"queries": model.config.queries})
    dataset = (
        dataset_as_trained(data, card, "train", format=data_format, **reading) if data else None
    )
    images = (
        _training_inputs(detector, dataset, _CALIBRATION_IMAGES if int8 else 3) if dataset else []
    )

    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".export-") as scratch:
        trial = Path(scratch, path.name)
        say(f"Exporting {card.model} at {card.size} px{' in int8' * int8}")
        write_graph(to_onnx(model, card.size), trial, card, images if int8 else ())
        if int8 and dataset:
            report = _check_precision(detector, Detector.load(trial), dataset, max_loss)
        else:
            report = _check_outputs(model, ExportedModel(trial), images or _blobs(detector))
        for file in sorted(Path(scratch).iterdir()):  # OpenVINO's .bin comes before its .xml
            with writing(path.with_name(file.name)) as partial:
                file.replace(partial)
    return {"path": str(path), "int8": int8, **report}


def _destination(
    weights: Path, out: str | os.PathLike[str] | None, format: str | None, int8: bool
) -> Path:
    named = {suffix: name for name, suffix in SUFFIXES.items()}.get(Path(out or "").suffix.lower())
    if (format := format or named or "onnx") not in SUFFIXES:
        raise InputError(f"format must be {' or '.join(SUFFIXES)}, got {format!r}")
    if out is None:
        beside = weights / "model" if weights.is_dir() else weights
        return beside.with_name(beside.stem + "-int8" * int8 + SUFFIXES[format])
    if Path(out).is_dir() or not (Path(out).suffix or Path(out).exists()):
        return Path(out, "model" + "-int8" * int8 + SUFFIXES[format])
    if named != format:
        raise InputError(f"--out must be a folder, or end in {SUFFIXES[format]} for {format}")
    return Path(out)


def _training_inputs(detector: Detector, data: Dataset, count: int) -> list[Tensor]:
    """Training images or tiles, as the model gets them."""
    card, samples = detector.card, evenly_spread(data.require_split("train"), count)
    sources = Sources(samples, card.bands, card.scale, 0, card.size)
    count = min(count, sum(draws_in_an_epoch(sample, card.scale) for sample in samples))
    inputs = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for number in range(count):
            image, _ = sources.load(number * len(sources) // count)
            shape = detector.model.input_shape(image.shape[1], image.shape[2], detector.size)
            inputs.append(as_floats(resize(image, *shape)))
    return inputs


def _blobs(detector: Detector) -> list[Tensor]:
    random, channels = torch.Generator().manual_seed(0), detector.card.bands.channels
    shapes = [detector.model.input_shape(height, 10, detector.size) for height in (10, 7, 13)]
    coarse = torch.rand(len(shapes), 1, channels, 24, 24, generator=random)
    return [
        F.interpolate(x, shape, mode="bilinear")[0] for x, shape in zip(coarse, shapes, strict=True)
    ]


@torch.no_grad()
def _check_outputs(model: Proposer, exported: Proposer, images: list[Tensor]) -> dict[str, float]:
    """On each image alone, and in a batch with two of its mirror images."""
    errors: list[float] = []
    for image in images:
        for batch in (image[None], torch.stack([image.flip(1), image, image.flip(2)])):
            expected, actual = (_proposals(own, batch) for own in (model, exported))
            errors += [
                max(_difference(a, b), _difference(b, a))
                for a, b in zip(expected, actual, strict=True)
            ]
    # Rounding can swap a DETR's last query for the next, and so shift an image's other results.
    error = torch.tensor(errors).nan_to_num(torch.inf).quantile(0.75, interpolation="higher").item()
    if not error <= TOLERANCE:
        raise InputError(
            f"the exported model differs from PyTorch's by {error:.2g}, where rounding allows "
            f"{TOLERANCE:g}; nothing was written. Try the other --format, or a newer runtime"
        )
    return {"difference": error}


def _proposals(model: Proposer, batch: Tensor) -> Tensor:
    """Rows of the best score, the box in shares of the input's side, and all the scores."""
    boxes, scores = model.propose(batch)
    best = scores.amax(dim=2, keepdim=True)
    return torch.cat([best, boxes.flatten(2) / max(batch.shape[2:]), scores], dim=2)


def _difference(expected: Tensor, actual: Tensor) -> float:
    """From the likeliest proposals to their nearest in the other set: ties come in any order."""
    best = expected[expected[:, 0].argsort(descending=True)[:_COMPARED_ROWS]]
    distances = torch.cdist(best, actual, p=torch.inf).amin(dim=1).nan_to_num(torch.inf)
    nearly_all = distances.quantile(0.95, interpolation="higher")
    return max(distances[:_EXACT_ROWS].max().item(), nearly_all.item())


def _check_precision(
    detector: Detector, exported: Detector, data: Dataset, max_loss: float
) -> dict[str, Any]:
    """Never on the test images, which would then have helped to choose the model."""
    samples = evenly_spread(data.split("val") or data.split("train"), _SCORED_IMAGES)
    before, after = (average_precisions(d, data, samples)["AP"] for d in (detector, exported))
    if before is None or after is None:
        raise InputError(f"the {samples[0].split} images of {data.path} have no objects to score")
    if 100 * (before - after) > max_loss:
        raise InputError(
            f"int8 lowers AP from {100 * before:.1f} to {100 * after:.1f} on {len(samples)} "
            f"{samples[0].split} images, by more than --max-loss {max_loss:g}; nothing was written"
        )
    return {"split": samples[0].split, "images": len(samples), "AP_pytorch": before, "AP": after}
