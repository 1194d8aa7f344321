"""Train YOLO11n, add our blocks to it in both ways, fine-tune all alike, and print their AP."""

import argparse
import json
import os
from pathlib import Path

from yolo_layout import copy_as_yolo

from rsdet_blocks.integrations.ultralytics import add_blocks
from rsdet_reference.files import new_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset that rsdet reads, with test images")
    parser.add_argument("--format", help="of its labels, where that is not evident")
    parser.add_argument("--epochs", type=int, default=8, help="of the host, from random weights")
    parser.add_argument("--tuning-epochs", type=int, default=2)
    parser.add_argument("--size", type=int, default=320)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    # Read on import. It stops the host's analytics for this run, and changes no stored setting.
    os.environ["YOLO_OFFLINE"] = "true"
    import torch
    from ultralytics import YOLO

    out = new_folder(Path("runs/insertion")).resolve()
    data = copy_as_yolo(options.data, out / "data", options.format)
    common = {"data": data, "imgsz": options.size, "device": options.device, "project": out}
    recipe = {"optimizer": "AdamW", "batch": 8, "nbs": 8, "mosaic": 0, "warmup_epochs": 0}

    def train(start: Path | str, epochs: int, rate: float) -> Path:
        model = YOLO(start)
        settings = {"epochs": epochs, "lr0": rate, "seed": options.seed}
        model.train(val=False, plots=False, **settings, **recipe, **common)
        return model.trainer.last  # the last epoch, so that no score chooses anything

    def score(weights: Path) -> dict[str, float]:
        boxes = YOLO(weights).val(split="test", plots=False, **common).box
        return {"AP50": round(100 * boxes.map50, 1), "AP": round(100 * boxes.map, 1)}

    host = train("yolo11n.yaml", options.epochs, 2e-3)
    starts = {"no blocks": host, "residual": out / "residual.pt", "as published": out / "new.pt"}
    torch.manual_seed(options.seed)
    add_blocks(host, starts["residual"])
    add_blocks(host, starts["as published"], residual=False)
    scores = {
        name: {"step 0": score(start), "after": score(train(start, options.tuning_epochs, 5e-4))}
        for name, start in starts.items()
    }
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
