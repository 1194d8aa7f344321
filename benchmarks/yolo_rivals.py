"""Ultralytics' YOLO11 models, trained on a dataset that we read."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import yaml
from torch.utils._pytree import tree_map_only
from yolo_labels import write_labels

from rsdet_reference.boxes import Detections
from rsdet_reference.data import Dataset
from rsdet_reference.devices import has_native_bf16, keep_freed_memory, pick_device
from rsdet_reference.models.timm_backbone import TimmBackbone
from rsdet_reference.training.settings import fingerprint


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
    data: Dataset,
    out: Path,
    length: dict[str, Any],
    size: int,
    oriented: bool,
    backbone: str | None,
) -> None:
    """YOLO11n from random weights, or its neck and head on a pretrained timm backbone.

    `length` has Ultralytics' `epochs` and `time`. A run that `out` already holds goes on.
    """
    out, model = out.resolve(), "yolo11n-obb.yaml" if oriented else "yolo11n.yaml"
    out.mkdir(parents=True, exist_ok=True)
    if resume := (last := out / "weights/last.pt").exists():
        model = str(last)
    elif backbone:
        own = _on_backbone(load_rival(model).model.yaml, backbone)
        Path(model := str(out / model.replace("11n", "11n-timm"))).write_text(own)
    rival = load_rival(model)
    if resume and rival.ckpt["optimizer"] is None:  # it would train on, over the finished weights
        raise SystemExit(f"the run in {out} is finished; choose another --out")
    # Ultralytics would go on with other images or at another size, and ignore another length.
    asked = json.dumps([fingerprint(data, oriented), length, size, backbone])
    if (began := out / "command.json").exists() and resume and began.read_text() != asked:
        raise SystemExit(f"the run in {out} began with other data or options; choose another --out")
    began.write_text(asked)
    rival.add_callback("on_train_start", _speed_up)
    rival.train(
        data=_copy_images(data, out / "data", oriented),
        resume=resume,
        **length,
        imgsz=size,
        # By default it steps only every 64 images, which is too seldom for so few of them.
        batch=8,
        nbs=8,
        warmup_epochs=1,
        cache="ram",
        val=bool(data.split("val")),  # without it, the last weights count as the best
        plots=False,
        device=pick_device(),
        amp=False,  # `_speed_up` brings its own
        project=out.parent,
        name=out.name,
        exist_ok=True,
    )


def _speed_up(trainer: Any) -> None:
    """Mixed precision and channels-last on any device, as ours have them."""
    keep_freed_memory()
    predict = trainer.model.to(memory_format=torch.channels_last).predict

    def mixed(images: torch.Tensor) -> Any:
        with torch.autocast(images.device.type, torch.bfloat16, has_native_bf16(images.device)):
            outputs = predict(images.contiguous(memory_format=torch.channels_last))
        return tree_map_only(torch.Tensor, torch.Tensor.float, outputs)

    trainer.model.predict = mixed


def _on_backbone(description: dict[str, Any], backbone: str) -> str:
    """Rows 4, 6 and 10 of YOLO11 give its three levels, so the neck's own rows stay as they are."""
    rows: list[Any] = [[-1, 1, "nn.Identity", []] for _ in description["backbone"]]
    rows[0] = [-1, 1, "TorchVision", [3, backbone]]
    for level, channels in enumerate(TimmBackbone(backbone).channels):
        rows[(4, 6, 9)[level]] = [0, 1, "Index", [channels, level]]
    rows[10] = [-1, 1, "Conv", [1024, 1]]
    kept = {name: description[name] for name in ("nc", "scales", "head")}
    return yaml.safe_dump(kept | {"backbone": rows})


def _copy_images(data: Dataset, folder: Path, oriented: bool) -> Path:
    """Without validation images it gets one of the training images, since it insists on some."""
    splits = {"train": data.require_split("train")}
    splits["val"] = data.split("val") or splits["train"][:1]
    for split, samples in splits.items():
        images, labels = folder / split / "images", folder / split / "labels"
        for own in (images, labels):
            own.mkdir(parents=True, exist_ok=True)
        for number, sample in enumerate(samples):
            shutil.copyfile(sample.path, images / f"{number}{sample.path.suffix}")
            objects = (sample.as_oriented() if oriented else sample).objects
            write_labels(labels / f"{number}.txt", objects, sample.shape, oriented)
    description = {split: f"{split}/images" for split in splits} | {"names": data.class_names}
    (folder / "data.yaml").write_text(yaml.safe_dump(description))
    return folder / "data.yaml"


def detect(rival: Any, path: Path, size: int, threshold: float) -> Detections:
    """From the file to the boxes, with its own NMS."""
    (result,) = rival.predict(path, imgsz=size, conf=threshold, device="cpu", verbose=False)
    if (found := result.obb) is not None:
        return Detections.of(found.xyxyxyxy, found.conf, found.cls.long())
    return Detections(result.boxes.xyxy, result.boxes.conf, result.boxes.cls.long())
