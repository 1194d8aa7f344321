"""The shapes of the YOLO models, and their recipes."""

from dataclasses import dataclass, replace

from rsdet_reference.config import Recipe
from rsdet_reference.errors import require_at_least

WIDTHS = {4: 64, 8: 128, 16: 256, 32: 512}  # by stride


@dataclass(frozen=True)
class YoloConfig:
    """The defaults are YOLOv5s, release 5.0. `ModelOptions` describes the switches."""

    num_classes: int = 80
    in_channels: int = 3
    res2: bool = False
    dense: bool = False
    p2: bool = False
    queries: int = 300  # the most boxes that NMS lets out; one option serves both families

    def __post_init__(self) -> None:
        require_at_least(
            1, num_classes=self.num_classes, in_channels=self.in_channels, queries=self.queries
        )

    @property
    def strides(self) -> tuple[int, ...]:
        return (4, 8, 16, 32) if self.p2 else (8, 16, 32)


YOLOV5S = YoloConfig()
I_YOLO_V5 = YoloConfig(res2=True, dense=True, p2=True)

# The paper states only the cosine from 1e-3 to 1e-5. The rest is our choice, or YOLOv5's habit.
_PAPER = Recipe(
    epochs=300,
    size=640,
    batch=16,
    lr=1e-3,
    backbone_lr_ratio=1,
    weight_decay=5e-4,
    clip_norm=10,
    warmup_share=0,
    decay_share=1,
    decay_shape="cosine",
    final_lr_ratio=0.01,
    augmentation="mosaic",
    ema=(0.9999, 2000),
)
RECIPES = {
    "default": replace(_PAPER, epochs=100, batch=4, lr=2e-3, warmup_share=0.05, ema=None),
    "paper": _PAPER,
}
