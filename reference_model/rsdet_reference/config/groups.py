"""The options of the commands, in groups. Each is declared here once, with its help."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from rsdet_reference.errors import InputError, require_at_least

MOST_SIZE, MOST_TILE = 4096, 13_000

Format = Literal[
    "nwpu", "rsod", "voc", "dior", "coco", "yolo", "dota", "visdrone",
    "cvat", "labelme", "label-studio", "csv", "layer",
]  # fmt: skip
LabelSize = Literal["stated", "real"]
Precision = Literal["32-true", "bf16-mixed", "16-mixed"]


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What to train.

    Parameters
    ----------
    model
        aerial-detr (the default), aerial-detr-light, orsso-detr, orsso-detr-small,
        orsso-detr-nano, rtdetr-r18, i-yolo-v5 or yolov5s.
    init
        Starting weights: coco, coco-o365, none, a file, or a timm model such as resnet18.a1_in1k.
    recipe
        default, which suits short runs, or paper.
    """

    model: str | None = None
    init: str | None = None
    recipe: Literal["default", "paper"] = "default"


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How a dataset is read, where its files leave a doubt.

    Parameters
    ----------
    labels
        GIS layers, CSV files or Label Studio exports. FILE.gpkg:NAME is one layer of a file.
    class_field
        The column of a layer or CSV file that names the class, or none to go by the layer's name.
    class_name
        One class for all the objects of layers or CSV files, whatever their columns and names.
    box_size
        The side of the box around a point or line of a layer, in metres.
    areas
        A layer of the polygons in which every object is labelled, or all. Other ground is left out.
    splits
        The lists or folders that hold each split, such as train=site-a test=site-b.txt, or none.
    label_size
        Where labels state another size than their image has: which the boxes were drawn on.
    """

    labels: Sequence[str] | None = None
    class_field: str | None = None
    class_name: str | None = None
    box_size: float | None = None
    areas: str | None = None
    splits: Sequence[str] | None = None
    label_size: LabelSize | None = None

    @property
    def areas_layer(self) -> str | None:
        return None if self.areas == "all" else self.areas

    def __post_init__(self) -> None:
        if self.class_name and self.class_field:
            raise InputError("give either --class-name or --class-field")
        if self.box_size is not None and not 0 < self.box_size < math.inf:
            raise InputError(f"box_size must be a length in metres, got {self.box_size}")


@dataclass(frozen=True, kw_only=True)
class DataOptions(ReadingOptions):
    """How a dataset is trained on.

    Parameters
    ----------
    format
        The labels' format; by default it is recognised from the files.
    holdout
        Keep some training images aside, to score each epoch and to choose the best.
    negatives
        Also train on NWPU's 150 images without objects.
    tile
        Cut tiles of this side from the images, or 0 for none; by default where objects need it.
    bands
        The bands to read, counted from 1, such as 4 3 2; by default all.
    """

    format: Format | None = None
    holdout: bool = False
    negatives: bool = False
    tile: int | None = None
    bands: Sequence[int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(32, tile=self.tile or None)
        check_sides(None, self.tile)


@dataclass(frozen=True, kw_only=True)
class TrustOptions:
    """Weights may name blocks of your own. They can't import anything unless you allow it.

    Parameters
    ----------
    trust
        The modules that weights may import their own blocks from, such as mine.
    """

    trust: Sequence[str] | None = None


@dataclass(frozen=True, kw_only=True)
class MachineOptions(TrustOptions):
    """Where training runs, and for how long at a time. These may change when a run is resumed.

    Parameters
    ----------
    device
        cpu, cuda or cuda:N; by default a GPU if there is one.
    devices
        How many GPUs, or CPU processes, to train on.
    precision
        By default mixed on a GPU and on a CPU with native bf16, and else 32-true.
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
        ORSSO-DETR's 16 rows, its baseline and full model (the default), I-YOLO-V5's 8 variants,
        or blocks: none, each of the five alone, and all, in our fast model.
    switches
        In place of a preset, every combination of these, such as fcm dyt.
    rows
        In place of a preset, each row's changes to the model, such as no-close-look aifi+dyt=Derf.
    seeds
        How many seeds, counting up from --seed; by default 3, 5 for table9, and 8 with --branch.
    split
        The images to score; by default test, or val where there is no test split.
    branch
        Train the baseline once for each seed, and then every row from it, for a fifth as long.
    views
        The flipped and turned views to score, to lessen the noise; by default 8, and 1 for a paper.
    """

    preset: Literal["table8", "table9", "i-yolo-v5", "blocks"] | None = None
    switches: Sequence[str] | None = None
    seeds: int | None = None
    split: Literal["val", "test"] | None = None
    branch: bool = False
    views: int | None = None
    rows: Sequence[str] | None = None

    def __post_init__(self) -> None:
        DetectorOptions(views=1 if self.views is None else self.views)
        require_at_least(1, seeds=self.seeds)


@dataclass(frozen=True, kw_only=True)
class DetectorOptions(TrustOptions):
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
    views
        Average over 2, 4 or 8 flipped and turned views of each image, in as many times the time.
    device
        cpu, cuda or cuda:N; by default a GPU if there is one.
    precision
        By default mixed on a GPU and on a CPU with native bf16, and else 32-true.
    """

    size: int | None = None
    queries: int | None = None
    nms: float | None = None
    tile: int | None = None
    overlap: int | None = None
    bands: Sequence[int] | None = None
    views: int = 1
    device: str | None = None
    precision: Precision | None = None

    def __post_init__(self) -> None:
        if self.views not in (1, 2, 4, 8):
            raise InputError(f"views must be 1, 2, 4 or 8, got {self.views}")
        if self.precision not in (None, *get_args(Precision)):
            raise InputError(f"precision must be one of {get_args(Precision)}: {self.precision!r}")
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


def given(options: Any, group: type | None = None) -> dict[str, Any]:
    """The fields of a dataclass that are not None, or those of them that belong to a group."""
    names = (own.name for own in fields(group or options))
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def as_pairs(mapping: Mapping[str, object]) -> list[str]:
    """As the command line has it: {"test": ["a", "b"]} is test=a test=b."""
    lists = {key: own if isinstance(own, list | tuple) else [own] for key, own in mapping.items()}
    return [f"{key}={name_of(value)}" for key, own in lists.items() for value in own]


def name_of(value: Any) -> Any:
    """A class or function as module:name, by which weights can find it again."""
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else value
