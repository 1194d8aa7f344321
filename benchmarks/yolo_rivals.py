"""Ultralytics' YOLO11 models, trained for a number of minutes on a dataset that we read."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import yaml
from yolo_labels import write_labels

from rsdet_reference.boxes import Detections
from rsdet_reference.data import Dataset
from rsdet_reference.models.timm_backbone import TimmBackbone


class PretrainedLevels(TimmBackbone):
    def __init__(self, name: str) -> None:
        super().__init__(name, pretrained=True)


def load_rival(model: str | Path, **options: Any) -> Any:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="0")
    threads = torch.get_num_threads()
    from ultralytics import YOLO
    from ultralytics.nn import tasks
    from ultralytics.utils import torch_utils

    torch.set_num_threads(threads)
    torch_utils.NUM_THREADS = threads  # it would leave one core idle
    tasks.TorchVision = PretrainedLevels  # the one row of a YAML that may give several maps
    return YOLO(model, **options)


def train_rival(
    data: Dataset, out: Path, minutes: float, size: int, oriented: bool, backbone: str | None
) -> None:
    """YOLO11n from random weights, or its neck and head on a pretrained timm backbone."""
    model = "yolo11n-obb.yaml" if oriented else "yolo11n.yaml"
    with TemporaryDirectory() as scratch:
        if backbone:
            own = _on_backbone(load_rival(model).model.yaml, backbone)
            Path(model := f"{scratch}/{model}".replace("11n", "11n-timm")).write_text(own)
        load_rival(model).train(
            data=_copy_training_images(data, Path(scratch), oriented),
            time=minutes / 60,
            epochs=10,  # from this alone it tells that a run is short, and then takes AdamW
            imgsz=size,
            # By default it steps only every 64 images, which is too seldom for a short run.
            batch=8,
            nbs=8,
            warmup_epochs=1,
            cache="ram",
            val=False,
            plots=False,
            device="cpu",
            project=out.resolve().parent,
            name=out.name,
        )


def _on_backbone(description: dict[str, Any], backbone: str) -> str:
    """Rows 4, 6 and 10 of YOLO11 give its three levels, so the neck's own rows stay as they are."""
    rows: list[Any] = [[-1, 1, "nn.Identity", []] for _ in description["backbone"]]
    rows[0] = [-1, 1, "TorchVision", [3, backbone]]
    for level, channels in enumerate(TimmBackbone(backbone).channels):
        rows[(4, 6, 9)[level]] = [0, 1, "Index", [channels, level]]
    rows[10] = [-1, 1, "Conv", [1024, 1]]
    kept = {name: description[name] for name in ("nc", "scales", "head")}
    return yaml.safe_dump(kept | {"backbone": rows})


def _copy_training_images(data: Dataset, folder: Path, oriented: bool) -> Path:
    (images := folder / "images").mkdir()
    (labels := folder / "labels").mkdir()
    for number, sample in enumerate(data.require_split("train")):
        copy = shutil.copyfile(sample.path, images / f"{number}{sample.path.suffix}")
        objects = (sample.as_oriented() if oriented else sample).objects
        write_labels(labels / f"{number}.txt", objects, sample.shape, oriented)
    (folder / "val.txt").write_text(str(copy))  # it insists on one, but we keep its last weights
    description = {"train": "images", "val": "val.txt", "names": data.class_names}
    (folder / "data.yaml").write_text(yaml.safe_dump(description))
    return folder / "data.yaml"


def detect(rival: Any, path: Path, size: int, threshold: float) -> Detections:
    """From the file to the boxes, with its own NMS."""
    (result,) = rival.predict(path, imgsz=size, conf=threshold, device="cpu", verbose=False)
    if (found := result.obb) is not None:
        return Detections.of(found.xyxyxyxy, found.conf, found.cls.long())
    return Detections(result.boxes.xyxy, result.boxes.conf, result.boxes.cls.long())
