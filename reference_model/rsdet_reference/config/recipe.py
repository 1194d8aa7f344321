"""How a model is trained."""

import math
from dataclasses import dataclass
from typing import Literal

from rsdet_reference.config.groups import check_sides
from rsdet_reference.errors import InputError, require_at_least

LENGTHS = ("epochs", "minutes", "steps")
ClassLoss = Literal["varifocal", "matchability"]


@dataclass(frozen=True)
class Recipe:
    """Each family of models brings a default recipe and its paper's.

    Parameters
    ----------
    epochs
        Passes over the training images.
    minutes
        Fit the whole schedule into this time, in place of a number of epochs.
    steps
        End after this many steps, in place of a number of epochs.
    size
        The side, in pixels, of the square that images are fitted to.
    batch
        Images in a step, on all devices together.
    seed
        Fixes the new weights, the order of the images and their augmentation.
    lr
        The highest learning rate.
    backbone_lr_ratio
        The backbone's rate, as a share of --lr.
    muon_ratio
        Muon's rate for the matrices outside the backbone, as a share of --lr; 0 uses AdamW alone.
    weight_decay
        The weight decay of matrices and kernels. Norms and biases have none.
    clip_norm
        The gradient is shortened to this length.
    warmup_share
        The share of all steps over which the rate rises.
    decay_share
        The last share of all steps, over which the rate falls.
    decay_shape
        The curve of that fall.
    final_lr_ratio
        Where the fall ends, as a share of --lr.
    augmentation
        The random changes to each training image.
    crop
        Train on squares of this side, in which objects have the same size as at --size; 0 for none.
    most_zoom
        With --crop, how far images may be enlarged for the sake of small objects.
    repeats
        How often an epoch goes through the images; more than once where there are few.
    rotation
        For --oriented, the share of images that are turned by any angle.
    size_jitter
        Give each batch its own size, within this share of --size.
    ema
        The moving average's decay, and the steps of its ramp; by default both scale with the run.
    ema_share
        Without --ema, about the share of the run's steps that the average remembers.
    dense_loss
        Also teach a DETR's encoder on every cell.
    class_loss
        A DETR's loss for scores: RT-DETR's varifocal, or DEIM's matchability-aware one.
    freeze_early
        Leave a pretrained backbone's layers up to stride 4 as they are.
    """

    epochs: int | None  # None leaves the length to `minutes` or `steps`
    size: int
    batch: int
    lr: float
    backbone_lr_ratio: float
    weight_decay: float
    clip_norm: float
    warmup_share: float
    decay_share: float
    augmentation: Literal["aerial", "collage", "mosaic", "rtdetr"]
    decay_shape: Literal["cosine", "linear"] = "linear"
    final_lr_ratio: float = 0
    size_jitter: float = 0
    ema: tuple[float, int] | None = None
    dense_loss: bool = False
    seed: int = 0
    minutes: float | None = None
    muon_ratio: float = 0
    freeze_early: bool = False
    steps: int | None = None
    crop: int = 0
    most_zoom: float = 2
    repeats: int = 1
    rotation: float = 0
    class_loss: ClassLoss = "varifocal"
    ema_share: float = 0.03

    def __post_init__(self) -> None:
        require_at_least(
            1, epochs=self.epochs, steps=self.steps, batch=self.batch, repeats=self.repeats
        )
        require_at_least(64, size=self.size, crop=self.crop or None)
        check_sides(max(self.size, self.crop))
        for name in ("seed", "backbone_lr_ratio", "muon_ratio", "weight_decay"):
            require_at_least(0, **{name: getattr(self, name)})
        for name in ("lr", "minutes", "clip_norm", "most_zoom"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, got {value}")
        shares = "warmup_share", "decay_share", "final_lr_ratio", "rotation", "ema_share"
        most = dict.fromkeys(shares, 1.0)
        for name, limit in (most | {"size_jitter": 0.5}).items():
            if not 0 <= (value := getattr(self, name)) <= limit:
                raise InputError(f"{name} must be from 0 to {limit:g}, got {value}")
        if self.ema and not (0 <= self.ema[0] < 1 and self.ema[1] >= 1):
            raise InputError(f"ema must be a decay below 1 and a number of steps, got {self.ema}")
