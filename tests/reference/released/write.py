"""Has a release write tiny runs with random weights, each beside its generated dataset.

Run it from the repository's root with that release on PYTHONPATH, as
`python -m tests.reference.released.write ac52496`, and never write an archive again.
"""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

import rsdet_reference as rsdet
from rsdet_reference.models.presets import PRESETS
from tests.reference.datasets import ROWS, TINY, write_coco, write_labelled, write_text
from tests.reference.layers import as_shapes, on_the_map, write_layer
from tests.reference.rasters import write_raster

NANO = PRESETS[TINY["model"]]
NARROW = {"backbone_widths": (4, 4, 4, 4), "heads": 1, "feedforward": 8, "decoder_layers": 1}


def shrink(width):
    config = replace(NANO.config, **NARROW, width=width, queries=10)
    PRESETS[TINY["model"]] = replace(NANO, config=config)


def run(name, image, width=8, export=False, split="test", **options):
    """Stopped after one of two epochs, with what it finds in an image and which ones it scores."""
    shrink(width)
    data = Path(name, "data")
    weights = rsdet.train(data, f"{name}/run", **TINY, lr=1e-12, epochs=2, stop_after=1, **options)
    found = rsdet.Detector.load(weights).predict(data / image, 0)
    scored = rsdet.evaluate(weights, data, split=split).dataset.split(split)
    expected = {
        "image": image,
        "boxes": found.boxes.tolist(),
        "scores": found.scores.tolist(),
        "split": split,
        "scored": {sample.path.name: sample.objects.boxes.tolist() for sample in scored},
    }
    Path(name, "expected.json").write_text(json.dumps(expected))
    if export:
        rsdet.export(weights)
    for picture in Path(name, "run").rglob("*.png"):
        picture.unlink()


def holdout():
    write_coco(Path("holdout/data"), train=range(12), test=[20])
    run("holdout", "train/0.png", split="val", recipe="paper", holdout=True)


def many_classes():
    """Files that differ in so few bytes that version 2 gave them one key."""
    for n in range(5):
        pixels = np.full((3, 200, 200), 9, np.uint8)
        pixels[:, 7, 5 + n] = 200
        write_raster(Path(f"many_classes/data/{n}.tif"), pixels, crs=None)
        rows = (ROWS["dota"](4, 4, 30, 30).replace("ship", f"c{c}") for c in range(24))
        write_text(Path(f"many_classes/data/{n}.txt"), "".join(rows))
    run("many_classes", "0.tif", width=24, split="train", tile=0)


def pictures():
    write_labelled(Path("pictures/data"), "voc", "images", "labels", range(14))
    run("pictures", "images/0.png", export=True)


def rotated():
    write_labelled(Path("rotated/data"), "dota", "images", "labelTxt", range(14))
    run("rotated", "images/0.png", oriented=True, tile=0)


def scene():
    """One raster, with held-out blocks inside a labelled area."""
    boxes = [(x, y, x + 12, y + 12) for x in range(8, 200, 40) for y in range(8, 200, 40)]
    pixels = np.full((3, 200, 300), 20, np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[:, y1:y2, x1:x2] = 255
    write_raster(Path("scene/data/scene.tif"), pixels)
    write_layer(Path("scene/data/ships.gpkg"), as_shapes(boxes))
    write_layer(Path("scene/areas.gpkg"), on_the_map([shapely.box(0, 0, 200, 200)]))
    run("scene", "scene.tif", areas="scene/areas.gpkg", tile=64)


def ablation():
    shrink(8)
    data = write_coco(Path("ablation/data"))
    options = TINY | {"lr": 1e-12, "epochs": 1, "switches": ["dyt"], "seeds": 1}
    rsdet.ablate(data, "ablation/out", **options)
    for picture in Path("ablation/out").rglob("*.png"):
        picture.unlink()


RUNS = {
    "f7cd5ef": [holdout],
    "30cbad3": [many_classes, pictures],
    "ac52496": [pictures, rotated, scene, ablation],
}

if __name__ == "__main__":
    archive = Path(__file__).with_name(release := sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for write in RUNS[release]:
            write()
        shutil.make_archive(str(archive), "xztar", owner="root", group="root")
