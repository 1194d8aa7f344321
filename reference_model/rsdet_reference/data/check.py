"""What a dataset holds, and what is wrong with it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image, ImageDraw

from rsdet_reference.boxes import AREA_LIMITS
from rsdet_reference.config import Format
from rsdet_reference.console import progress_bar
from rsdet_reference.data.dataset import Dataset, Problem, evenly_spread
from rsdet_reference.data.formats.assemble import UNOPENED
from rsdet_reference.data.read import read_dataset
from rsdet_reference.data.sample import SPLITS, Sample
from rsdet_reference.data.splits.hashes import duplicates
from rsdet_reference.errors import InputError, require_at_least
from rsdet_reference.files import out_folder
from rsdet_reference.imagery import Window, open_scene
from rsdet_reference.imagery.drawing import draw_boxes, draw_region, preview, save_picture
from rsdet_reference.imagery.lettering import lettering_of
from rsdet_reference.imagery.tiles import pieces_of

_COLUMNS, _PICTURES, _SIDE, _CAPTION = 4, 16, 480, 20


def check_dataset(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    format: Format | None = None,
    queries: int = 300,
    **reading: Any,
) -> dict[str, Any]:
    """Decode every image, write a contact sheet into `out`, and report as `rsdet check --json`.

    `reading` holds the fields of `ReadingOptions`.
    """
    require_at_least(1, queries=queries)
    dataset = read_dataset(data, format=format, **reading)
    kinds, unreadable = _decode_all(dataset.samples)
    problems = [
        *(problem for problem in dataset.problems if problem.what != UNOPENED),  # listed below
        Problem("Images that can't be used", list(unreadable.values())),
        Problem(
            "Groups of duplicate images",
            [" = ".join(map(dataset.name_of, group)) for group in duplicates(dataset.samples)],
        ),
        Problem(
            f"Images with more objects than {queries} queries",
            [dataset.name_of(s) for s in dataset.samples if len(s.objects.labels) > queries],
        ),
    ]
    out = out_folder(out, "runs/check")
    readable = [sample for sample in dataset.samples if sample not in unreadable]
    sheet = out / "contact_sheet.jpg"
    save_picture(_contact_sheet(dataset, evenly_spread(readable, _PICTURES)), sheet)
    return {
        "format": dataset.format,
        "own_split": dataset.own_split,
        "by_blocks": any(sample.held_out for sample in dataset.samples),
        **_counts(dataset),
        "kinds": dict(kinds),
        "unreadable": len(unreadable),
        "problems": [problem._asdict() for problem in problems if problem.names],
        "contact_sheet": str(sheet),
        "legend": lettering_of(*dataset.class_names).legend,
    }


def _decode_all(samples: Sequence[Sample]) -> tuple[Counter[str], dict[Sample, str]]:
    kinds: Counter[str] = Counter()
    unreadable = {}
    with progress_bar() as bar:
        for sample in bar.track(samples, description="Opening the images"):
            try:
                with open_scene(sample.path) as scene:
                    for window in pieces_of(scene.shape):
                        scene.read(window)
                    kinds[f"{scene.bands} × {scene.dtype}"] += 1
            except InputError as error:
                unreadable[sample] = str(error)
    return kinds, unreadable


def _counts(data: Dataset) -> dict[str, Any]:
    labels = torch.cat([sample.objects.labels for sample in data.samples]).tolist()
    parts = (part for sample in data.samples for part in sample.parts)
    by_split = Counter((c, part.split) for part in parts for c in part.objects.labels.tolist())
    areas = torch.cat([sample.objects.areas() for sample in data.samples])
    sizes = torch.bucketize(areas, torch.tensor(AREA_LIMITS), right=True).tolist()
    by_size, totals = Counter(zip(labels, sizes, strict=True)), Counter(labels)
    return {
        "images": len(data.samples),
        "objects": len(labels),
        "rotated": sum(map(_rotated, data.samples)),
        "ignored": sum(int(sample.ignore.sum()) for sample in data.samples),
        "splits": {split: len(data.split(split)) for split in SPLITS},
        "classes": [
            {"class": name, "category_id": data.class_ids[label], "objects": totals[label]}
            | {split: by_split[label, split] for split in SPLITS}
            | {size: by_size[label, i] for i, size in enumerate(("small", "medium", "large"))}
            for label, name in enumerate(data.class_names)
        ],
    }


def _rotated(sample: Sample) -> int:
    if sample.corners is None:
        return 0
    turned = (sample.corners != sample.labelled.outlines()).flatten(1).any(dim=1)
    return int(turned[~sample.ignore].sum())


def _contact_sheet(data: Dataset, samples: Sequence[Sample]) -> Image.Image:
    count, lettering = len(samples), lettering_of(*data.class_names)
    rows, columns = max(1, -(-count // _COLUMNS)), max(1, min(count, _COLUMNS))
    sheet = Image.new("RGB", (columns * _SIDE, rows * (_SIDE + _CAPTION)), "white")
    for index, sample in enumerate(samples):
        row, column = divmod(index, _COLUMNS)
        picture = preview(sample.path, 2 * _SIDE)
        picture.thumbnail((_SIDE - 4, _SIDE - 4))
        shown = (sample if sample.corners is None else sample.as_oriented()).labelled
        shown = replace(shown, labels=sample.labels.masked_fill(sample.ignore, -1))
        texts = [lettering.names[c] if c >= 0 else "ignored" for c in shown.labels.tolist()]
        draw_boxes(picture, shown.rescaled(sample.shape, picture.size[::-1]), texts, lettering)
        for part in (part for part in sample.parts if part.region is not None):
            name = part.split * (part.split != sample.split)
            draw_region(picture, part.region, Window(0, 0, *sample.shape[::-1]), name)
        left, top = column * _SIDE, row * (_SIDE + _CAPTION)
        sheet.paste(picture, (left, top + _CAPTION))
        caption = f"{sample.split}: {sample.path.name[:50]}"
        font = lettering_of(caption).font(12)
        ImageDraw.Draw(sheet).text((left, top + 3), caption, "black", font)
    return sheet
