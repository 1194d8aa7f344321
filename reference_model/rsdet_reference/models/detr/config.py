"""The shapes of the DETR models, and their recipes."""

from dataclasses import dataclass, replace

from rsdet_reference.config import Recipe
from rsdet_reference.errors import InputError, require_at_least


@dataclass(frozen=True)
class DetrConfig:
    """The defaults are RT-DETR-R18. `ModelOptions` describes the switches."""

    num_classes: int = 80
    in_channels: int = 3

    eucb: bool = False
    dyconv: bool = False
    c3k2: bool = False
    fcm: bool = False
    dyt: bool = False
    refine: bool = False
    c3k2_blocks: int = 1
    factorized: bool = True
    overlap_hint: bool = False

    backbone: str | None = None  # a timm model, in place of ResNet-vd
    backbone_widths: tuple[int, ...] = (64, 128, 256, 512)
    backbone_depth: int = 2  # blocks in a stage
    width: int = 256
    heads: int = 8
    feedforward: int = 1024
    decoder_layers: int = 3
    points: int = 4  # sampled by each head on each level
    queries: int = 300
    denoising_pairs: int = 100

    def __post_init__(self) -> None:
        require_at_least(
            1,
            num_classes=self.num_classes,
            in_channels=self.in_channels,
            c3k2_blocks=self.c3k2_blocks,
            backbone_depth=self.backbone_depth,
            heads=self.heads,
            decoder_layers=self.decoder_layers,
            points=self.points,
            queries=self.queries,
        )
        if self.width % 4 or self.width % self.heads:
            raise InputError(f"width must divide by 4 and by heads, got {self.width}")


RTDETR_R18 = DetrConfig()
ORSSO_DETR = DetrConfig(eucb=True, dyconv=True, c3k2=True, fcm=True, dyt=True, refine=True)
ORSSO_DETR_NANO = replace(
    ORSSO_DETR,
    backbone_widths=(32, 64, 96, 128),
    backbone_depth=1,
    width=64,
    heads=4,
    feedforward=256,
    decoder_layers=2,
    queries=100,
    denoising_pairs=30,
)

ORSSO_DETR_SMALL = replace(
    ORSSO_DETR,
    width=128,
    heads=4,
    feedforward=256,
    queries=100,
    denoising_pairs=40,
    overlap_hint=True,
)

RECIPES = {
    "default": Recipe(
        epochs=30,
        size=640,
        batch=4,
        lr=4e-4,
        backbone_lr_ratio=0.5,
        weight_decay=1e-4,
        clip_norm=0.1,
        warmup_share=0.05,
        decay_share=0.5,
        augmentation="collage",
        dense_loss=True,
        muon_ratio=2,
        freeze_early=True,
    ),
    # What the paper leaves out is RT-DETR's default.
    "paper": Recipe(
        epochs=100,
        size=640,
        batch=4,
        lr=1e-4,
        backbone_lr_ratio=0.1,
        weight_decay=1e-4,
        clip_norm=0.1,
        warmup_share=0,
        decay_share=0,
        augmentation="rtdetr",
        size_jitter=0.25,
        ema=(0.9999, 2000),
    ),
}
# New, narrow layers bear a higher rate than those that come trained from COCO.
SMALL_RECIPES = RECIPES | {"default": replace(RECIPES["default"], size=448, batch=2, lr=2e-3)}
