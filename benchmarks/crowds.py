"""What training costs as images get more crowded."""

import argparse
import time
from itertools import chain, count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from report import peak_gib

from rsdet_reference.config.run_options import run_options
from rsdet_reference.data import Dataset, Sample
from rsdet_reference.data.loading.batches import Batches
from rsdet_reference.devices import keep_freed_memory
from rsdet_reference.training.auto_config import auto_config
from rsdet_reference.training.fabric import make_fabric
from rsdet_reference.training.settings import Settings
from rsdet_reference.training.starting import new_model
from rsdet_reference.training.trainer import Trainer

SIDE, OBJECT, IMAGES, STEPS = 640, 10, 4, 6


def measure(model_name: str, objects: int, image: Path) -> str:
    corners, labels = (SIDE - OBJECT) * torch.rand(objects, 2), torch.zeros(objects).long()
    boxes = torch.cat([corners, corners + OBJECT], dim=1)
    sample = Sample(image, boxes, labels, labels.bool(), "train", (SIDE, SIDE))
    data = Dataset(image.parent, "coco", ["object"], [1], [sample] * IMAGES, [], False)
    options = run_options(model=model_name, init="none", epochs=1)
    settings = auto_config(Settings.from_options(options), options, data)
    model, card = new_model(settings, data, ())
    recipe = settings.recipe
    batches = Batches(data.samples, recipe, 0, scale=card.scale, most_objects=model.most_objects)
    trainer = Trainer(make_fabric(torch.device("cpu"), None), model, recipe, len(batches))
    ends = []
    for batch in islice(chain.from_iterable(map(batches.of_epoch, count())), STEPS + 1):
        trainer.step(*batch)
        ends.append(time.perf_counter())
    step = (ends[-1] - ends[0]) / STEPS
    return f"| {objects:,} | {step:.2f} | {step * len(batches) / IMAGES:.1f} | {peak_gib()} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="aerial-detr")
    name = parser.parse_args().model
    keep_freed_memory()
    with TemporaryDirectory() as scratch:
        Image.effect_noise((SIDE, SIDE), 50).convert("RGB").save(image := Path(scratch, "a.png"))
        rows = [measure(name, objects, image) for objects in (300, 1000, 3000)]
    print("| Objects | Seconds for a step | For an image in an epoch | Peak GiB |", *rows, sep="\n")


if __name__ == "__main__":
    main()
