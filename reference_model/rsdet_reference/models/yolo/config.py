"""The named YOLO models, and their recipes."""

from dataclasses import replace

from rsdet_reference.config import Recipe, YoloConfig

WIDTHS = {4: 64, 8: 128, 16: 256, 32: 512}  # by stride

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
