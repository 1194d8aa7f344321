"""An ablation's statistics for detections from any other trainer."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from rsdet_reference.ablation.statistics import scores_of, summarise
from rsdet_reference.boxes import Detections
from rsdet_reference.data import Dataset, Sample, Split, read_dataset
from rsdet_reference.errors import InputError, cause_of
from rsdet_reference.evaluation.held_out import default_split
from rsdet_reference.evaluation.matching import compare
from rsdet_reference.parsing import numbers, read_json

PathLike = str | os.PathLike[str]


def compare_results(
    data: PathLike,
    base: Sequence[PathLike],
    new: Sequence[PathLike],
    *,
    split: Split | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Compare two detectors as `rsdet compare` does, by a file of COCO results for each seed.

    Returns `variants` and `runs`, as ablation.json has them. `reading` holds options of
    `read_dataset`.
    """
    files = [Path(file).resolve() for file in (*base, *new)]
    if not (base and new) or len({*files}) < len(files):
        raise InputError("give --base and --new a file for each seed, and each file once")
    dataset = read_dataset(data, **reading)
    samples, runs = dataset.require_split(split := split or default_split(dataset)), []
    for name, own in (("base", base), ("new", new)):
        for seed, file in enumerate(map(Path, own)):
            found = _read_results(file, dataset, samples)
            scores = scores_of(compare(samples, found, len(dataset.class_names)))
            runs.append({"variant": name, "seed": seed, "file": str(file), **scores})
    return {"split": split, "variants": summarise(runs), "runs": runs}


def _read_results(file: Path, data: Dataset, samples: Sequence[Sample]) -> list[Detections]:
    """An image goes by the dataset's id for it, or else by its name without the file type."""

    def known_as(name: object) -> str:
        return str(name).lstrip("0")  # trainers turn 007 into a number

    ids = [known_as(s.path.stem if s.id is None else s.id) for s in samples]
    if len({*ids}) < len(ids) or any(sample.region is not None for sample in samples):
        raise InputError(f"compare needs whole images with an id each, which {data.path} lacks")
    labels, by_image = {own: label for label, own in enumerate(data.class_ids)}, defaultdict(list)
    if not isinstance(results := read_json(file), list):
        raise InputError(f"{file} is not a list of COCO results")
    for index, result in enumerate(results):
        try:
            if (image := known_as(result["image_id"])) not in by_image and image not in ids:
                raise ValueError(f"no {samples[0].split} image has the id {result['image_id']!r}")
            if result["category_id"] not in labels:
                raise ValueError(f"its category_id is none of the dataset's {data.class_ids}")
            x, y, width, height, score = numbers([*result["bbox"], result["score"]])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file}: result {index + 1}{cause_of(error)}") from error
        by_image[image].append([x, y, x + width, y + height, score, labels[result["category_id"]]])
    tables = (torch.tensor(by_image[own], dtype=torch.float64).view(-1, 6) for own in ids)
    return [Detections(own[:, :4], own[:, 4], own[:, 5].long()) for own in tables]
