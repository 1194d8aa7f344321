"""The named DETR models, and their recipes."""

from dataclasses import replace

from rsdet_reference.config import DetrConfig, Recipe

RESNET, MOBILENET = "resnet18.a1_in1k", "mobilenetv4_conv_small.e2400_r224_in1k"
CONVNEXT = "convnext_pico.d1_in1k"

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

AERIAL_DETR_LIGHT = DetrConfig(
    backbone=MOBILENET,
    strides=(8, 16),
    aifi=False,
    close_look=True,
    relative_boxes=True,
    overlap_hint=True,
    width=64,
    heads=4,
    feedforward=256,
    decoder_layers=2,
    queries=100,
    denoising_pairs=20,
)
AERIAL_DETR = replace(AERIAL_DETR_LIGHT, backbone=CONVNEXT, width=96, decoder_layers=3)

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
        rotation=0.5,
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
ORSSO_RECIPES = RECIPES | {
    "default": replace(RECIPES["default"], batch=2, lr=1e-3, class_loss="matchability")
}
# New, narrow layers bear a higher rate than those that come trained from COCO.
SMALL_RECIPES = RECIPES | {"default": replace(RECIPES["default"], size=448, batch=2, lr=2e-3)}
AERIAL_RECIPES = RECIPES | {
    "default": replace(
        SMALL_RECIPES["default"], backbone_lr_ratio=0.1, crop=256, class_loss="matchability"
    )
}
LIGHT_RECIPES = RECIPES | {
    "default": replace(AERIAL_RECIPES["default"], backbone_lr_ratio=0.15, most_zoom=1)
}
