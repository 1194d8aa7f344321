"""Predicting on image files, and writing the results."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rsdet_reference.console import progress_bar, say
from rsdet_reference.data.dataset import Problem
from rsdet_reference.errors import InputError
from rsdet_reference.files import (
    GrowingFile,
    claimed,
    make_way,
    out_folder,
    refuse_to_replace,
    remove_ours,
)
from rsdet_reference.geo.layers import VectorLayer, read_polygons
from rsdet_reference.geo.map_boxes import on_one_map
from rsdet_reference.imagery.opening import RASTER_SUFFIXES
from rsdet_reference.inference import outputs
from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.job import Job
from rsdet_reference.inference.journal import JOURNAL, Journal, earlier_journal
from rsdet_reference.inference.maps import MAPS, map_files, write_maps
from rsdet_reference.inference.mosaic import refuse_other_dates
from rsdet_reference.inference.records import Record
from rsdet_reference.inference.sources import (
    Source,
    near_any_zone,
    read_sources,
    with_picture_names,
)

FORMAT_VERSION = 1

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
        refuse_other_dates(on_one_map({source.image: source.place for source in sources}))
    out, oriented = out_folder(out, "runs/predict"), detector.oriented
    job = Job(detector, card, thresholds, polygons, len(sources) > 1, out)
    with claimed(out):
        run = job.key()
        earlier = earlier_journal(out, run, (own.image for own in sources)) if resume else None
        journal = earlier or Journal(out / JOURNAL, run)
        kept = {done["image"]: done["picture"] for done in journal.images.values()}
        sources = with_picture_names(sources, out, kept)
        left = [source for source in sources if source.stamp not in journal.images]
        _make_room(out, left, polygons, overwrite, resumed=bool(earlier))
        journal.start()
        remove_ours(out / name for name in (*MAPS, outputs.DOTA))  # which would be out of date
        outputs.write_csv(out / outputs.TABLE, [*_done(journal, sources).values()], oriented)
        failures, maps, merge, complete = list[str](), None, mosaic is not False, False
        try:
            _predict_all(job, left, journal, failures)
            images = _done(journal, sources)
            maps = write_maps(out, images, card.class_names, oriented, polygons, merge)
            complete = True
        finally:  # also after Ctrl-C
            records = list(_done(journal, sources).values())
            report = {
                "format_version": FORMAT_VERSION,
                "threshold": min(thresholds),
                "thresholds": dict(zip(card.class_names, thresholds, strict=True)),
                "oriented": oriented,
                "run": run,
                "complete": complete,
                "map": maps,
                "images": records,
                "failures": failures,
            }
            outputs.write_results(out, report, card.class_names)
        outputs.write_csv(out / outputs.TABLE, records, oriented)
        journal.path.unlink()

    off_the_map = [Path(str(image["image"])) for image in records if not image["geojson"]]
    if unplaced := [path.name for path in off_the_map if path.suffix.lower() in RASTER_SUFFIXES]:
        what = "No GeoJSON for rasters without a geotransform and a CRS that leads to WGS 84"
        say(str(Problem(what, unplaced)))
    found = sum(len(image["detections"]) for image in records)
    once = found - (maps["repeats"] if maps else 0)
    return PredictedFiles(out, failures, len(records), once, report)


def _predict_all(job: Job, sources: list[Source], journal: Journal, failures: list[str]) -> None:
    """Each result joins the journal and the table as it comes."""
    table = GrowingFile(job.out / outputs.TABLE)
    ahead = job.detector.ahead([source.image for source in sources], job.thresholds)
    with progress_bar(quiet=not job.of_several) as bar:
        for source in bar.track(sources, description="Predicting"):
            tiles = next(ahead) or journal.tiles_of(source.stamp)
            try:
                journal.images[source.stamp] = image = job.predict(source, tiles)
            except InputError as error:
                failures.append(str(error))
                continue
            journal.add(image)
            rows = outputs.csv_lines([image], job.detector.oriented, header=False)
            with suppress(PermissionError):  # a spreadsheet may have it open for now
                table.append(b"".join(rows))


def _done(journal: Journal, sources: Sequence[Source]) -> dict[Source, Record]:
    """In their order, and with their ids of today, since new images may have shifted those."""
    done = (source for source in sources if source.stamp in journal.images)
    return {source: journal.images[source.stamp] | {"image_id": source.id} for source in done}


def _make_room(
    out: Path, sources: Sequence[Source], zones: VectorLayer | None, overwrite: bool, resumed: bool
) -> None:
    """Settle what becomes of the files whose names this call needs, before any work is done."""
    files = [out / name for name in (*outputs.FILES, *map_files(zones))]
    files += [out / own for s in sources for own in (s.picture, s.picture.with_suffix(".geojson"))]
    if overwrite:
        make_way(files)
    elif resumed:
        refuse_to_replace(files)
    elif file := next(filter(Path.exists, [out / JOURNAL, *files]), None):
        raise InputError(
            f"{out} holds {file.relative_to(out)} already; replace it with --overwrite, go on with "
            "an interrupted command with --resume, or choose another --out"
        )
