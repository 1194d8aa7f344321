"""What one call of `predict` does with each image: its detections, its picture and its GeoJSON."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import shapely
import torch

from rsdet_reference.boxes import Detections
from rsdet_reference.console import say
from rsdet_reference.errors import InputError
from rsdet_reference.geo.layers import VectorLayer
from rsdet_reference.geo.regions import Region, holds, outlines_of
from rsdet_reference.geo.zones import REACH, near_zones
from rsdet_reference.imagery import Scene, open_scene
from rsdet_reference.imagery.drawing import draw_detections, draw_region, save_picture
from rsdet_reference.imagery.footprint import footprint_of
from rsdet_reference.inference.detector import Detector
from rsdet_reference.inference.merging import seam_margin
from rsdet_reference.inference.outputs import put_on_the_map
from rsdet_reference.inference.records import Record, Records
from rsdet_reference.inference.scanning import ByTile
from rsdet_reference.inference.sources import Source
from rsdet_reference.models.weights import ModelCard
from rsdet_reference.text import text_hash


@dataclass(frozen=True)
class Job:
    detector: Detector
    card: ModelCard  # with the class ids that fit the sources
    thresholds: list[float]
    zones: VectorLayer | None
    of_several: bool  # images, which may have seams
    out: Path

    def key(self) -> str:
        """Equal for calls that would give the same results."""
        digest, options = hashlib.sha256(), self.detector.options
        if file := self.detector.file:
            weights = file.with_suffix(".bin") if file.suffix == ".xml" else file
            digest.update(weights.read_bytes())
        if zones := self.zones:
            digest.update(repr((zones.crs, shapely.to_wkb(zones.shapes).tolist())).encode())
        bands = list(options.bands or ())
        options = replace(options, device=None, precision=None, trust=None, bands=bands)
        return text_hash(digest.hexdigest(), self.card.as_json(), self.thresholds, options)[:16]

    def predict(self, source: Source, tiles: ByTile) -> Record:
        with open_scene(source.image) as scene:
            found, region = self._detect(scene, source.image, tiles)
            if self.card.bands.for_scene(scene, self.detector.options.bands).is_dark(scene):
                say(f"{scene.name} is far darker than the training images. Is it in another unit?")
            picture = draw_detections(scene, found, self.card.class_names)
            place, tile = scene.place, self.detector.tile_for(scene)
        if region is not None:
            draw_region(picture, region, scene.whole)
        (self.out / source.picture).parent.mkdir(parents=True, exist_ok=True)
        save_picture(picture, self.out / source.picture)
        detections, layer = Records.of(found, self.card), source.picture.with_suffix(".geojson")
        placed = place is not None and put_on_the_map(self.out / layer, detections, found, place)
        return {
            "image": str(source.image),
            "image_id": source.id,
            "stamp": source.stamp,
            "picture": source.picture.as_posix(),
            "geojson": layer.as_posix() if placed else None,
            "width": scene.width,
            "height": scene.height,
            "tile": tile[1] if tile else 0,
            "detections": detections,
        }

    def _detect(self, scene: Scene, image: Path, tiles: ByTile) -> tuple[Detections, Region | None]:
        """Also the zones' part of the scene."""
        if not self.zones:
            return self.detector.run(scene, self.thresholds, tiles), None
        if not scene.place:
            raise InputError(f"--zones needs rasters with a CRS, and {scene.name} has none")
        region = self.zones.region_on(scene.place)
        if not self.of_several:
            return self.detector.run(scene, self.thresholds, tiles, region), region
        # The fragments beside a zone say where the objects that a seam cuts have their centres.
        data = footprint_of(image, near := near_zones(self.zones, scene.place))
        scanned = region | (near - data.buffer(-REACH))
        found = self.detector.run(scene, self.thresholds, tiles, scanned)
        inner = data.buffer(-seam_margin(max(self.detector.tile_for(scene) or scene.shape)))
        kept = holds(region, found) | ~shapely.covers(inner, outlines_of(found))
        return found.select(torch.from_numpy(kept)), region
