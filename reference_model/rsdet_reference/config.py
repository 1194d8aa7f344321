"""The settings of a training run, and the options that commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from rsdet_reference.errors import InputError, require_at_least

MOST_SIZE, MOST_TILE = 4096, 13_000

Options = TypeVar("Options")
Format = Literal["nwpu", "rsod", "voc", "dior", "coco", "yolo", "dota", "visdrone"]
LabelSize = Literal["stated", "real"]
Precision = Literal["32-true", "bf16-mixed", "16-mixed"]


@dataclass(frozen=True)
class Recipe:
    """How a model is trained. Each family of models brings a default one and its paper's."""

    epochs: int | None  # None leaves the length to `minutes`
    size: int
    batch: int
    lr: float
    backbone_lr_ratio: float  # the backbone's rate, as a share of `lr`
    weight_decay: float  # on matrices and kernels only
    clip_norm: float
    warmup_share: float  # of all steps
    decay_share: float  # the last share of all steps, over which the rate falls
    augmentation: Literal["aerial", "collage", "mosaic", "rtdetr"]
    decay_shape: Literal["cosine", "linear"] = "linear"
    final_lr_ratio: float = 0  # where the fall ends, as a share of `lr`
    size_jitter: float = 0  # each batch has its own size, within this share of `size`
    ema: tuple[float, int] | None = None  # decay and ramp steps; None scales both to the run
    dense_loss: bool = False
    seed: int = 0
    minutes: float | None = None
    muon_ratio: float = 0  # Muon's rate for matrices outside the backbone, as a share of `lr`
    freeze_early: bool = False  # a pretrained backbone's layers up to stride 4

    def __post_init__(self) -> None:
        require_at_least(1, epochs=self.epochs, batch=self.batch)
        require_at_least(64, size=self.size)
        check_sides(self.size)
        require_at_least(0, seed=self.seed)
        for name, value in {"lr": self.lr, "minutes": self.minutes}.items():
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"{name} must be a positive number, got {value}")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Changes to a named model. What is left out stays as the model has it.

    Parameters
    ----------
    eucb
        Upsample with EUCB.
    dyconv
        Downsample with CondConvDownsample.
    c3k2
        Fuse levels with C3K2.
    fcm
        Follow each top-down fusion with FCM.
    dyt
        Use DyT in place of the encoder's LayerNorms.
    refine
        Move the lateral convolutions to the bottom-up path.
    c3k2_blocks
        Bottlenecks in each C3K2: 1 fits the paper's counts, 2 its text.
    factorized
        Let the downsampling experts share their spatial part, as the paper's counts need.
    overlap_hint
        Tell each query how much a better one overlaps it; ours, for short runs.
    res2
        Use Res2Units in the YOLO backbone.
    dense
        Use DenseBlocks in the YOLO neck.
    p2
        Give the YOLO a fourth output, at stride 4.
    queries
        The most objects that the model can find in one look at an image.
    """

    eucb: bool | None = None
    dyconv: bool | None = None
    c3k2: bool | None = None
    fcm: bool | None = None
    dyt: bool | None = None
    refine: bool | None = None
    c3k2_blocks: int | None = None
    factorized: bool | None = None
    overlap_hint: bool | None = None
    res2: bool | None = None
    dense: bool | None = None
    p2: bool | None = None
    queries: int | None = None


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What to train, and how. What is left out comes from the model and the recipe.

    Parameters
    ----------
    model
        orsso-detr (the default), orsso-detr-small, orsso-detr-nano, rtdetr-r18, i-yolo-v5 or
        yolov5s.
    init
        Starting weights: coco, coco-o365, none, a file, or a timm model such as resnet18.a1_in1k.
    recipe
        default, which suits short runs, or paper.
    epochs
        Passes over the training images.
    minutes
        Fit the whole schedule into this time, in place of a number of epochs.
    size
        The side, in pixels, of the square that images are fitted to.
    batch
        Images in a step, on all devices together.
    lr
        The highest learning rate.
    seed
        Fixes the new weights, the order of the images and their augmentation.
    holdout
        Keep some training images aside, to score each epoch and to choose the best.
    negatives
        Also train on NWPU's 150 images without objects.
    format
        The labels' format; by default it is recognised from the files.
    tile
        Cut tiles of this side from the images, or 0 for none; by default where objects need it.
    bands
        The bands to read, counted from 1, such as 4 3 2; by default all.
    """

    model: str | None = None
    init: str | None = None
    recipe: Literal["default", "paper"] | None = None
    epochs: int | None = None
    minutes: float | None = None
    size: int | None = None
    batch: int | None = None
    lr: float | None = None
    seed: int | None = None
    holdout: bool | None = None
    negatives: bool | None = None
    format: Format | None = None
    tile: int | None = None
    bands: Sequence[int] | None = None


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How a dataset is read, where its files leave a doubt.

    Parameters
    ----------
    splits
        The lists or folders that hold each split, such as train=site-a test=site-b.txt, or none.
    label_size
        Where labels state another size than their image has: which the boxes were drawn on.
    """

    splits: Sequence[str] | None = None
    label_size: LabelSize | None = None


@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    """Where training runs, and for how long at a time. These may change when a run is resumed.

    Parameters
    ----------
    device
        cpu, cuda or cuda:N; by default a GPU if there is one.
    devices
        How many GPUs, or CPU processes, to train on.
    precision
        By default mixed on a GPU, and 32-true on the CPU.
    workers
        Processes that load images; by default up to 8 for each GPU, and none on the CPU.
    stop_after_minutes
        Save and stop within this time, to go on later.
    tensorboard
        Also log each epoch for TensorBoard.
    """

    device: str | None = None
    devices: int = 1
    precision: Precision | None = None
    workers: int | None = None
    stop_after_minutes: float | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_at_least(1, devices=self.devices)
        require_at_least(0, workers=self.workers, stop_after_minutes=self.stop_after_minutes)


@dataclass(frozen=True, kw_only=True)
class AblationOptions:
    """What an ablation compares.

    Parameters
    ----------
    preset
        ORSSO-DETR's 16 rows, its baseline and full model (the default), or I-YOLO-V5's 8 variants.
    switches
        In place of a preset, every combination of these, such as fcm dyt.
    seeds
        How many seeds, counting up from --seed; by default 3, and 5 for table9.
    split
        The images to score; by default test, or val where there is no test split.
    """

    preset: Literal["table8", "table9", "i-yolo-v5"] | None = None
    switches: Sequence[str] | None = None
    seeds: int | None = None
    split: Literal["val", "test"] | None = None

    def __post_init__(self) -> None:
        require_at_least(1, seeds=self.seeds)


@dataclass(frozen=True, kw_only=True)
class DetectorOptions:
    """How a trained model is run, for scoring and predicting alike.

    Parameters
    ----------
    size
        The side that images are fitted to; by default that of training.
    queries
        The most objects to find in one look at an image; by default that of training.
    nms
        Drop doubles that overlap by more than this IoU. Try 0.5 for a briefly trained DETR.
    tile
        Scan in tiles of this side, or 0 for none; by default so that objects have training's size.
    overlap
        The pixels that neighbouring tiles share; by default a fifth of the tile.
    bands
        Where the model's bands lie in these images, such as 4 3 2, if not as in training.
    device
        cpu, cuda or cuda:N; by default a GPU if there is one.
    """

    size: int | None = None
    queries: int | None = None
    nms: float | None = None
    tile: int | None = None
    overlap: int | None = None
    bands: Sequence[int] | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        require_at_least(32, size=self.size, tile=self.tile or None)
        check_sides(self.size, self.tile)
        require_at_least(1, queries=self.queries)
        require_at_least(0, overlap=self.overlap)
        if self.nms is not None and not 0 < self.nms < 1:
            raise InputError(f"nms must be an IoU between 0 and 1, got {self.nms}")


def check_sides(size: int | None, tile: int | None = None) -> None:
    """Memory grows with the square of either, and attention's with the fourth power of the size."""
    if size and size > MOST_SIZE:
        raise InputError(f"size must be at most {MOST_SIZE}, got {size}; larger images are tiled")
    if tile and tile > MOST_TILE:
        raise InputError(f"tile must be at most {MOST_TILE}, got {tile}")


def take_options(options: dict[str, Any], kind: type[Options]) -> Options:
    """Move the entries that belong to one of these classes into an instance of it."""
    return kind(**{name: options.pop(name) for name in kind.__annotations__ if name in options})
