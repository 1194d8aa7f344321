"""What the overfitting examples share: a few images, a training loop, and a score."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from rsdet_reference import Detections, read_dataset, score_detections
from rsdet_reference.data import Sample
from rsdet_reference.data.loading.augment import stretch
from rsdet_reference.imagery import load_image


class Handful:
    """Four training images from across a dataset, stretched to squares."""

    def __init__(self, path: str, size: int) -> None:
        data = read_dataset(path)
        samples = data.require_split("train")
        samples = samples[:: max(1, len(samples) // 4)][:4]
        pairs = [stretch(load_image(sample.path), sample.objects, size, size) for sample in samples]
        self.num_classes = len(data.class_names)
        self.images = torch.stack([image for image, _ in pairs]) / 255
        self.objects = [objects for _, objects in pairs]
        self._samples = [
            Sample(sample.path, own.boxes, own.labels, torch.zeros_like(own.labels).bool(), "train")
            for sample, own in zip(samples, self.objects, strict=True)
        ]

    def report(self, found: list[Detections]) -> None:
        scores = score_detections(self._samples, found, self.num_classes)
        count = sum(len(own.labels) for own in self.objects)
        print(f"On these images' {count} objects: AP50 {scores['AP50']:.3f}, AP {scores['AP']:.3f}")


def overfit(model: nn.Module, loss: Callable[[], Tensor], steps: int, lr: float) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    model.train()
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = lr * min(1, (step + 1) / 10, 3 * (1 - step / steps))
        optimizer.zero_grad()
        (value := loss()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        if step % 25 == 0 or step == steps - 1:
            print(f"step {step}: loss {value.item():.3f}")
    model.eval()
