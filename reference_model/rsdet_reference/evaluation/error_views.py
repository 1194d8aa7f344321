"""Hits, misses and false alarms, as pictures and as a layer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps

from rsdet_reference.boxes import Detections
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.errors import InputError, require_geo
from rsdet_reference.evaluation.tally import FALSE_ALARM, HIT, MISS, OUTCOMES, Judged
from rsdet_reference.geo.map_boxes import on_one_map, write_boxes
from rsdet_reference.imagery import Window
from rsdet_reference.imagery.drawing import COLOURS, draw_boxes, draw_region, preview, save_picture
from rsdet_reference.imagery.lettering import lettering_of
from rsdet_reference.imagery.tiles import tile_grid

LAYER = "hits_and_errors.gpkg"
_MOST_PICTURES = 50
_SIDE, _CAPTION = 1000, 26  # pixels


class _View(NamedTuple):
    errors: int
    sample: Sample
    window: Window
    judged: Judged


def refuse_used(folder: Path) -> None:
    """Earlier pictures would mix with the new ones, and the layer may have been edited."""
    if (folder / LAYER).exists() or any(folder.glob("worst_*.jpg")):
        raise InputError(f"{folder} holds the errors of an earlier score; choose another --errors")


def save_errors(
    folder: Path, data: Dataset, samples: Sequence[Sample], judged: Sequence[Judged]
) -> None:
    refuse_used(folder)
    folder.mkdir(parents=True, exist_ok=True)
    by_sample = dict(zip(samples, judged, strict=True))
    views = [view for sample, own in by_sample.items() for view in _views(sample, own)]
    views.sort(key=lambda view: -view.errors)
    for rank, view in enumerate(views[:_MOST_PICTURES], start=1):
        name = f"worst_{rank:02}_{view.sample.path.stem[:50]}.jpg"
        save_picture(_picture(view, data), folder / name)
    if placed := on_one_map({sample: sample.place for sample in samples}):
        require_geo("pyogrio", folder / LAYER)
        own = [by_sample[sample] for sample in placed]
        found, counts = Detections.join(o.shapes for o in own), [len(o.outcomes) for o in own]
        columns = {
            "outcome": np.array(OUTCOMES, object)[torch.cat([o.outcomes for o in own]).numpy()],
            "class": np.array(data.class_names, object)[found.labels.numpy()],
            "score": found.scores.double().numpy().round(4),
            "scene": np.repeat(np.array(list(map(data.name_of, placed)), object), counts),
        }
        corners = np.split(found.outlines().double().numpy(), np.cumsum(counts)[:-1])
        scenes = list(zip(placed.values(), corners, strict=True))
        write_boxes(folder / LAYER, scenes, columns, found.corners is not None)


def _views(sample: Sample, judged: Judged) -> Iterator[_View]:
    """An image, or the windows of a large scene, each with the boxes that are centred in it."""
    side = max(sample.shape) if max(sample.shape) < 2 * _SIDE else _SIDE
    grid = tile_grid(*sample.shape, side, 0)
    cells = (judged.shapes.centres() // side).long().clamp(min=0)
    cells = cells.minimum(torch.tensor([len(grid[0]), len(grid)]) - 1)
    used, which, sizes = cells.unique(dim=0, return_inverse=True, return_counts=True)
    for cell, rows in zip(used, which.argsort(stable=True).split(sizes.tolist()), strict=True):
        own = Judged(judged.shapes.select(rows), judged.outcomes[rows])
        yield _View(int((own.outcomes != HIT).sum()), sample, grid[cell[1]][cell[0]], own)


def _picture(view: _View, data: Dataset) -> Image.Image:
    _, sample, window, (found, outcomes) = view
    picture = ImageOps.contain(preview(sample.path, 2 * _SIDE, window), (_SIDE, _SIDE))
    if sample.region is not None:
        draw_region(picture, sample.region, window)
    lettering = lettering_of(*data.class_names)
    texts = [
        lettering.names[label] + (" missed" if outcome == MISS else f" {score:.2f}")
        for label, score, outcome in zip(found.labels, found.scores, outcomes, strict=True)
    ]
    shown = found.shifted(-window.left, -window.top).rescaled(window[:1:-1], picture.size[::-1])
    draw_boxes(picture, replace(shown, labels=outcomes), texts, lettering)

    picture = ImageOps.expand(picture, (0, _CAPTION, _SIDE - picture.width, 0))
    draw, where = ImageDraw.Draw(picture), f"{data.name_of(sample)[-50:]}"
    where += f" from x {window.left}, y {window.top}" * (window[:1:-1] != sample.shape)
    font = lettering_of(where).font(15)
    for at, (outcome, name) in enumerate(
        {HIT: "hits", MISS: "misses", FALSE_ALARM: "false alarms"}.items()
    ):
        draw.text(
            (6 + 110 * at, 4), f"{name}: {(outcomes == outcome).sum()}", COLOURS[outcome], font
        )
    draw.text((400, 4), where, "white", font)
    return picture
