"""Write a dataset like a thermal camera's: grey, with small objects, and two rare classes of five.

Each image is four pieces of NWPU VHR-10 and the airport set. A source with a rare object is used
once, and the others many times. Validation images come from other sources, but never from either
dataset's test images.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import yaml
from torch import Tensor
from torchvision.io import ImageReadMode, decode_image, write_jpeg
from yolo_labels import write_labels

from rsdet_reference import read_dataset
from rsdet_reference.boxes import Objects
from rsdet_reference.data import Sample
from rsdet_reference.data.loading.augment import crop, stretch
from rsdet_reference.data.sample import Split

COMMON, RARE = ["airplane", "storage tank", "tennis court"], ["basketball court", "vehicle"]
CLASSES = COMMON + RARE
HEIGHT, WIDTH = 256, 320  # of a piece
NWPU_ZOOM, TRAINING_IMAGES, MOST_OF_A_RARE_CLASS = 0.45, 2000, 100


class Source(NamedTuple):
    image: Tensor
    objects: Objects


def sources_of(samples: Sequence[Sample], names: Sequence[str], zoom: float) -> Iterator[Source]:
    """Those with any of our classes. Other classes become background."""
    ours = torch.tensor([CLASSES.index(name) if name in CLASSES else -1 for name in names])
    for sample in samples:
        labels = ours[sample.objects.labels]
        objects = Objects(sample.objects.boxes, labels).select(labels >= 0)
        if len(objects.labels):
            image = decode_image(str(sample.path), ImageReadMode.GRAY)
            yield Source(*stretch(image, objects, *(round(zoom * side) for side in sample.shape)))


def piece_of(source: Source) -> Source:
    """Around an object of its rarest class."""
    labels = source.objects.labels
    centre = random.choice(source.objects.centres()[labels == labels.max()].tolist())
    left, top = [
        max(0, min(round(middle - side * random.uniform(0.2, 0.8)), whole - side))
        for middle, side, whole in zip(
            centre, (WIDTH, HEIGHT), source.image.shape[:0:-1], strict=True
        )
    ]
    return Source(*crop(*source, left, top, WIDTH, HEIGHT))


def training_pieces(sources: Sequence[Source]) -> list[Source]:
    common = [own for own in sources if own.objects.labels.max() < len(COMMON)]
    by_class = [
        [own for own in common if own.objects.labels.max() == c] for c in range(len(COMMON))
    ]
    pieces = []
    for label in range(len(COMMON), len(CLASSES)):
        count = 0
        for piece in (piece_of(own) for own in sources if own.objects.labels.max() == label):
            count += piece.objects.labels.tolist().count(label)
            if count <= MOST_OF_A_RARE_CLASS:
                pieces.append(piece)
    drawn = random.choices(by_class, weights=(4, 1, 1), k=4 * TRAINING_IMAGES - len(pieces))
    return pieces + [piece_of(random.choice(own)) for own in drawn]


def write_split(pieces: list[Source], folder: Path) -> None:
    random.shuffle(pieces)
    (folder / "images").mkdir(parents=True)
    (folder / "labels").mkdir()
    for number in range(len(pieces) // 4):
        image, objects = torch.empty(1, 2 * HEIGHT, 2 * WIDTH, dtype=torch.uint8), []
        for quarter, piece in enumerate(pieces[4 * number : 4 * number + 4]):
            top, left = quarter // 2 * HEIGHT, quarter % 2 * WIDTH
            image[:, top : top + HEIGHT, left : left + WIDTH] = piece.image
            objects.append(piece.objects.shifted(left, top))
        name = f"{folder.name}{number}"
        write_jpeg(image, str(folder / f"images/{name}.jpg"), quality=90)
        write_labels(folder / f"labels/{name}.txt", Objects.join(objects), (2 * HEIGHT, 2 * WIDTH))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nwpu")
    parser.add_argument("airport")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    random.seed(0)

    nwpu, airport = read_dataset(options.nwpu), read_dataset(options.airport)
    known = nwpu.split("train")
    parts: dict[Split, list[Sample]] = {
        "train": known[::2] + nwpu.split("test"),
        "val": known[1::2],
    }
    for split, own in parts.items():
        sources = [
            *sources_of(own, nwpu.class_names, NWPU_ZOOM),
            *sources_of(airport.split(split), ["airplane"], 1),
        ]
        pieces = training_pieces(sources) if split == "train" else [*map(piece_of, sources)]
        write_split(pieces, options.out / split)
    description = {"train": "train/images", "val": "val/images", "names": CLASSES}
    (options.out / "data.yaml").write_text(yaml.safe_dump(description))


if __name__ == "__main__":
    main()
