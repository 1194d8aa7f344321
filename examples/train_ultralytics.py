"""Train an Ultralytics model with FCM, EUCB and CondConvDownsample, and export it to ONNX."""

import argparse
import os
import shutil
from pathlib import Path

import torch
import yaml
from torchvision.ops import box_convert

from rsdet_blocks.integrations import ultralytics
from rsdet_reference import read_dataset
from rsdet_reference.boxes import rescale_boxes
from rsdet_reference.files import new_folder


def copy_as_yolo(source: str, folder: Path) -> Path:
    """The training and validation images of a dataset, in the layout that the host reads."""
    data = read_dataset(source, holdout=True)
    for split in ("train", "val"):
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number, sample in enumerate(data.require_split(split)):
            shutil.copyfile(sample.path, images / f"{number}{sample.path.suffix}")
            shares = rescale_boxes(sample.objects.boxes, sample.shape, (1, 1))
            boxes = box_convert(shares.clamp(0, 1), "xyxy", "cxcywh")
            rows = torch.cat([sample.objects.labels[:, None], boxes], dim=1).tolist()
            lines = (" ".join(f"{value:g}" for value in row) for row in rows)
            (labels / f"{number}.txt").write_text("\n".join(lines))
    description = {"train": "images/train", "val": "images/val", "names": data.class_names}
    (folder / "data.yaml").write_text(yaml.safe_dump(description))
    return folder / "data.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset that rsdet reads")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    # Read on import. It stops the host's analytics for this run, and changes no stored setting.
    os.environ["YOLO_OFFLINE"] = "true"
    from ultralytics import YOLO

    out = new_folder(Path("runs/ultralytics")).resolve()
    data = copy_as_yolo(options.data, out / "data")
    ultralytics.register()
    model = YOLO(ultralytics.example("orsso", scale="n"))
    # By default the host steps only every 64 images, which is too seldom for a short run.
    settings = {"epochs": options.epochs, "imgsz": options.size, "device": options.device}
    model.train(data=data, batch=8, nbs=8, project=out, **settings)
    print(model.export(format="onnx", dynamic=True, simplify=False))


if __name__ == "__main__":
    main()
