"""What the Ultralytics examples share: a copy of a dataset in the layout that the host reads."""

import shutil
from pathlib import Path

import torch
import yaml
from torchvision.ops import box_convert

from rsdet_reference import read_dataset


def copy_as_yolo(source: str, folder: Path, format: str | None = None) -> Path:
    """Returns the path of its data.yaml."""
    data = read_dataset(source, format=format, holdout=True)
    splits = [split for split in ("train", "val", "test") if data.split(split)]
    for split in splits:
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number, sample in enumerate(data.require_split(split)):
            shutil.copyfile(sample.path, images / f"{number}{sample.path.suffix}")
            shares = sample.objects.rescaled(sample.shape, (1, 1)).boxes
            boxes = box_convert(shares.clamp(0, 1), "xyxy", "cxcywh")
            rows = torch.cat([sample.objects.labels[:, None], boxes], dim=1).tolist()
            lines = (" ".join(f"{value:g}" for value in row) for row in rows)
            (labels / f"{number}.txt").write_text("\n".join(lines))
    description = {split: f"images/{split}" for split in splits} | {"names": data.class_names}
    (folder / "data.yaml").write_text(yaml.safe_dump(description))
    return folder / "data.yaml"
