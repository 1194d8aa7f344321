"""Train an Ultralytics model with FCM, EUCB and CondConvDownsample, and export it to ONNX."""

import argparse
import os
from pathlib import Path

from yolo_layout import copy_as_yolo

from rsdet_blocks.integrations import ultralytics
from rsdet_reference.files import new_folder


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
