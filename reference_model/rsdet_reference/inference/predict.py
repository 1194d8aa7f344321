"""Predicting on image files, and writing the results."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import shapely
import torch

from rsdet_reference.console import progress_bar, say
from rsdet_reference.data.dataset import Problem
from rsdet_reference.errors import InputError
from rsdet_reference.files import GrowingFile, claimed, make_way, out_folder, refuse_to_replace
from rsdet_reference.geo.layers import VectorLayer, read_polygons
from rsdet_reference.geo.regions import holds, outlines_of
from rsdet_reference.geo.zones import REACH, near_zones, region_of
from rsdet_reference.imagery import open_scene
from rsdet_reference.imagery.drawing import draw_detections, draw_region, save_picture
from rsdet_reference.imagery.footprint import footprint_of
from rsdet_reference.imagery.opening import RASTER_SUFFIXES
from rsdet_reference.inference import outputs
from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.journal import Journal
from rsdet_reference.inference.maps import map_files, refuse_other_dates, remove_maps, write_maps
from rsdet_reference.inference.merging import seam_margin
from rsdet_reference.inference.records import Record, Records, packed
from rsdet_reference.inference.scanning import ByTile
from rsdet_reference.inference.sources import (
    Source,
    near_any_zone,
    read_sources,
    with_picture_names,
)
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.text import text_hash

FORMAT_VERSION = 1
_REPORT, _TABLE, _COCO = "predictions.json", "predictions.csv", "predictions.coco.json"
_DOTA, _JOURNAL = "predictions.dota.zip", "predictions.partial.jsonl"

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class PredictedFiles:
    out: Path
    failures: list[str]
    images: int
    objects: int  # without those that a second scene shows again
    _packed: Record = field(repr=False)

    @cached_property
    def report(self) -> dict[str, Any]:
        """As written to predictions.json."""
        images = [own | {"detections": [*own["detections"]]} for own in self._packed["images"]]
        return self._packed | {"images": images}


def predict_files(
    detector: Detector,
    source: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    threshold: float | None = None,
    zones: PathLike | None = None,
    mosaic: bool | None = None,
    overwrite: bool = False,
    resume: bool = False,
) -> PredictedFiles:
    """Write the results for images, folders with all below them, or a COCO JSON file's images.

    An image that can't be used is listed under `failures`, and the others go ahead. With `resume`,
    the images and tiles that an earlier call has done in `out` are kept. With `zones`, a layer of
    polygons, only their ground is scanned, and the objects in each are counted. `mosaic` says
    whether scenes of the same ground show the same objects, which is asked where they may not.
    """
    thresholds = detector.lowest_scores(threshold)
    if resume and (overwrite or not out):
        raise InputError("--resume needs the folder of the results as --out, and no --overwrite")
    paths = list(map(Path, [source] if isinstance(source, str | os.PathLike) else source))
    sources, card = read_sources(paths, detector.card)
    if polygons := read_polygons(zones, "--zones") if zones else None:
        sources = near_any_zone(sources, polygons)
        if mosaic is False:
            raise InputError("--zones counts each object once, so give it one date at a time")
    if mosaic is None:
        refuse_other_dates(sources)
    out, run = out_folder(out, "runs/predict"), _run_key(detector, card, thresholds, polygons)
    with claimed(out):
        journal = _earlier(out, run, sources) if resume else None
        kept = {r["image"]: r["picture"] for r in journal.images.values()} if journal else {}
        sources, resumed = with_picture_names(sources, out, kept), bool(journal)
        journal, maps = journal or Journal(out / _JOURNAL, run), None
        stamps = {s: _stamp(s.image) for s in sources}
        done = {s: journal.images.get(stamps[s]) for s in sources}
        _make_room(out, [s for s in sources if not done[s]], polygons, overwrite, resumed)
        images: dict[Source, Record] = {s: r | {"image_id": s.id} for s, r in done.items() if r}
        failures: list[str] = []
        predict = partial(_predict, detector, card, thresholds, polygons, len(sources) > 1, out)
        journal.start()
        remove_maps(out)  # which would be out of date
        outputs.write_csv(out / _TABLE, list(images.values()), oriented := detector.oriented)
        table = GrowingFile(out / _TABLE)
        try:
            with progress_bar(quiet=len(sources) == 1) as bar:
                left = [source for source in sources if not done[source]]
                ahead = detector.ahead([source.image for source in left], thresholds)
                for own in bar.track(left, description="Predicting"):
                    tiles = next(ahead) or journal.tiles_of(stamps[own])
                    try:
                        images[own] = predict(own, stamps[own], tiles)
                    except InputError as error:
                        failures.append(str(error))
                        continue
                    journal.add(images[own])
                    rows = outputs.csv_lines([images[own]], oriented, header=False)
                    with suppress(PermissionError):  # a spreadsheet may have it open for now
                        table.append(b"".join(rows))
            images = {source: images[source] for source in sources if source in images}
            maps = write_maps(
                out, images, card.class_names, oriented, polygons, mosaic is not False
            )
        finally:  # also after Ctrl-C
            report = {
                "format_version": FORMAT_VERSION,
                "threshold": min(thresholds),
                "thresholds": dict(zip(card.class_names, thresholds, strict=True)),
                "oriented": oriented,
                "run": run,
                "complete": len(images) + len(failures) == len(sources),
                "map": maps,
                "images": (records := [images[s] for s in sources if s in images]),
                "failures": failures,
            }
            outputs.write_report(out / _REPORT, report)
            outputs.write_coco_results(out / _COCO, records)
            if oriented:
                outputs.write_dota_results(out / _DOTA, records, card.class_names)
        outputs.write_csv(out / _TABLE, records, oriented)
        journal.path.unlink()

    off_the_map = [Path(str(image["image"])) for image in records if not image["geojson"]]
    if unplaced := [path.name for path in off_the_map if path.suffix.lower() in RASTER_SUFFIXES]:
        what = "No GeoJSON for rasters without a geotransform and a CRS that leads to WGS 84"
        say(str(Problem(what, unplaced)))
    found = sum(len(image["detections"]) for image in records)
    once = found - (maps["repeats"] if maps else 0)
    return PredictedFiles(out, failures, len(records), once, report)


def _run_key(
    detector: Detector, card: ModelCard, thresholds: list[float], zones: VectorLayer | None
) -> str:
    """Equal for calls that would give the same results."""
    digest = hashlib.sha256()
    if file := detector.file:
        digest.update((file.with_suffix(".bin") if file.suffix == ".xml" else file).read_bytes())
    if zones:
        digest.update(repr((zones.crs, shapely.to_wkb(zones.shapes).tolist())).encode())
    options = replace(
        detector.options,
        device=None,
        precision=None,
        trust=None,
        bands=list(detector.options.bands or ()),
    )
    return text_hash(digest.hexdigest(), card.as_json(), thresholds, options)[:16]


def _stamp(image: Path) -> str:
    state = image.stat() if image.exists() else None
    return text_hash(str(image), state and (state.st_size, state.st_mtime_ns))[:16]


def _earlier(out: Path, run: str, sources: Sequence[Source]) -> Journal | None:
    """What an earlier call has done, whether or not it came to its end."""
    if (path := out / _JOURNAL).exists():
        journal = Journal.read(path)
    elif (out / _REPORT).exists():
        refuse_to_replace([out / _REPORT])
        report = json.loads((out / _REPORT).read_bytes(), object_hook=packed)
        journal = Journal(path, report["run"])
        journal.images = {image["stamp"]: image for image in report["images"]}
    else:
        return None
    remedy = "repeat that command with --resume, or choose another --out"
    if journal.run != run:
        raise InputError(f"{out} holds predictions by other weights or options; {remedy}")
    if others := {r["image"] for r in journal.images.values()} - {str(s.image) for s in sources}:
        raise InputError(
            f"{out} holds predictions for other images, such as {min(others)}; {remedy}"
        )
    return journal


def _make_room(
    out: Path, sources: Sequence[Source], zones: VectorLayer | None, overwrite: bool, resumed: bool
) -> None:
    """Settle what becomes of the files whose names this call needs, before any work is done."""
    files = [out / name for name in (_REPORT, _TABLE, _COCO, _DOTA, *map_files(zones))]
    files += [out / own for s in sources for own in (s.picture, s.picture.with_suffix(".geojson"))]
    if overwrite:
        make_way(files)
    elif resumed:
        refuse_to_replace(files)
    elif file := next(filter(Path.exists, [out / _JOURNAL, *files]), None):
        raise InputError(
            f"{out} holds {file.relative_to(out)} already; replace it with --overwrite, go on with "
            "an interrupted command with --resume, or choose another --out"
        )


def _predict(
    detector: Detector,
    card: ModelCard,
    thresholds: list[float],
    zones: VectorLayer | None,
    has_seams: bool,
    out: Path,
    source: Source,
    stamp: str,
    tiles: ByTile,
) -> Record:
    layer = source.picture.with_suffix(".geojson")
    with open_scene(source.image) as scene:
        region = region_of(zones, scene.place, scene.name) if zones else None
        tile = detector.tile_for(scene)
        if zones and has_seams and scene.place:
            # The fragments beside a zone say where the objects that a seam cuts have their centres.
            data = footprint_of(source.image, near := near_zones(zones, scene.place))
            found = detector.run(scene, thresholds, tiles, region | (near - data.buffer(-REACH)))
            inner = data.buffer(-seam_margin(max(tile or scene.shape)))
            kept = holds(region, found) | ~shapely.covers(inner, outlines_of(found))
            found = found.select(torch.from_numpy(kept))
        else:
            found = detector.run(scene, thresholds, tiles, region)
        if card.bands.for_scene(scene, detector.options.bands).is_dark(scene):
            say(f"{scene.name} is far darker than the training images. Is it in another unit?")
        picture, place = draw_detections(scene, found, detector.class_names), scene.place
    if region is not None:
        draw_region(picture, region, scene.whole)
    (out / source.picture).parent.mkdir(parents=True, exist_ok=True)
    save_picture(picture, out / source.picture)
    detections = Records.of(found, card)
    placed = place is not None and outputs.put_on_the_map(out / layer, detections, found, place)
    return {
        "image": str(source.image),
        "image_id": source.id,
        "stamp": stamp,
        "picture": source.picture.as_posix(),
        "geojson": layer.as_posix() if placed else None,
        "width": scene.width,
        "height": scene.height,
        "tile": tile[1] if tile else 0,
        "detections": detections,
    }
