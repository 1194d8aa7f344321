"""Draw the pictures of docs/gis.md, by following that guide on a generated scene."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import shapely
from PIL import Image, ImageDraw, ImageOps

from rsdet_reference import Detector, evaluate, predict_files, read_dataset, train
from rsdet_reference.config.run_options import run_options
from rsdet_reference.data.synthetic import make_scene
from rsdet_reference.geo.layers import write_layer
from rsdet_reference.imagery import Window
from rsdet_reference.imagery.drawing import draw_boxes, draw_region, preview
from rsdet_reference.imagery.lettering import lettering_of

DOCS, CLASSES = Path(__file__).parents[1] / "docs", ["airplane", "ship", "storage tank"]
PIECE, PIECES, GAP = 128, 6, 8
SIDE = PIECE * PIECES
CRS, GRID = rasterio.CRS.from_epsg(32617), rasterio.Affine(0.5, 0, 4e5, 0, -0.5, 3e6)
ZONES = {
    "north": shapely.Polygon([(30, 30), (740, 30), (740, 330), (30, 250)]),
    "south": shapely.Polygon([(30, 250), (470, 300), (380, 740), (30, 740)]),
}
QUICK = run_options(
    model="orsso-detr-nano",
    overlap_hint=True,
    init="none",
    size=PIECE,
    tile=PIECE,
    batch=8,
    lr=2e-3,
    minutes=2,
)


def write_polygons(path: Path, shapes: list[shapely.Polygon], name: str, texts: list[str]) -> None:
    placed = shapely.transform(shapes, lambda xy: np.column_stack(GRID * xy.T))
    write_layer(path, shapely.to_wkb(placed), {name: np.array(texts, object)}, CRS, "Polygon")


def write_site(folder: Path) -> None:
    """A raster of the demo's scenes side by side, and the layer of their objects."""
    random, scene = np.random.default_rng(0), Image.new("RGB", (SIDE, SIDE))
    shapes, names = [], []
    for corner in PIECE * np.array([*np.ndindex(PIECES, PIECES)]):
        piece, objects = make_scene(random, PIECE)
        scene.paste(piece, tuple(corner))
        shapes += [shapely.box(*box + np.tile(corner, 2)) for box, _, _ in objects]
        names += [CLASSES[label] for _, _, label in objects]
    folder.mkdir()
    with rasterio.open(folder / "scene.tif", "w", "GTiff", SIDE, SIDE, 3, CRS, GRID, "uint8") as f:
        f.write(np.asarray(scene).transpose(2, 0, 1))
    write_polygons(folder / "objects.gpkg", shapes, "class", names)


def labels_and_blocks(site: Path) -> Image.Image:
    (sample,) = read_dataset(site).samples
    picture = preview(sample.path, SIDE)
    draw_boxes(picture, sample.objects, [""] * len(sample.labels), lettering_of())
    draw_region(picture, sample.held_out["test"], Window(0, 0, SIDE, SIDE))
    return picture


def counts_on_the_map(out: Path) -> Image.Image:
    draw = ImageDraw.Draw(picture := Image.open(out / "scene_boxes.jpg").convert("RGB"))
    font = lettering_of().font(22)
    for row in csv.DictReader((out / "counts.csv").read_text("utf-8").splitlines()):
        zone = ZONES[row["name"]]
        draw_region(picture, zone, Window(0, 0, SIDE, SIDE))
        text = "\n".join([row["name"], *(f"{name}: {row[name]}" for name in CLASSES)])
        middle = zone.centroid.coords[0]
        draw.text(middle, text, "white", font, "mm", stroke_width=3, stroke_fill="black")
    return picture


def side_by_side(pictures: list[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (len(pictures) * (SIDE + GAP) - GAP, SIDE), "white")
    for column, picture in enumerate(pictures):
        sheet.paste(ImageOps.contain(picture, (SIDE, SIDE)), (column * (SIDE + GAP), 0))
    return sheet


def main() -> None:
    with TemporaryDirectory() as scratch:
        site, run, zones = (Path(scratch, name) for name in ("site", "run", "zones.gpkg"))
        write_site(site)
        write_polygons(zones, [*ZONES.values()], "name", [*ZONES])
        detector = Detector.load(train(site, run, QUICK))
        evaluate(detector, site).save_errors(run / "errors")
        errors = Image.open(run / "errors/worst_01_scene.jpg")
        side_by_side([labels_and_blocks(site), errors]).save(DOCS / "gis_score.jpg", quality=80)
        predict_files(detector, site, run / "map", zones=zones)
        counts_on_the_map(run / "map").save(DOCS / "gis_counts.jpg", quality=80)


if __name__ == "__main__":
    main()
