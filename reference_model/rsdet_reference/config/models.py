"""What can be chosen about a model of each family."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from rsdet_reference.errors import InputError, require_at_least

# A place in the encoder holds our block, none, or the user's: by module:name, or what builds it.
BlockChoice = bool | str | Callable[..., Any]

_PYRAMIDS = [(4, 8, 16, 32)[first:last] for last in range(5) for first in range(last - 1)]


def is_import_name(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\w[\w.]*:\w[\w.]*", value))


@dataclass(frozen=True)
class DetrConfig:
    """The defaults are RT-DETR-R18.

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
    stage4
        A block to follow the backbone's stage of stride 4, by its name here or as module:name.
    stage8
        The same at stride 8.
    stage16
        The same at stride 16.
    stage32
        The same at stride 32.
    head
        A block for every level, between the encoder and the decoder.
    box_loss
        In place of GIoU, a function of matched xyxy boxes in pixels, such as nwd_loss.
    c3k2_blocks
        Bottlenecks in each C3K2: 1 fits the paper's counts, 2 its text.
    factorized
        Let the downsampling experts share their spatial part, as the paper's counts need.
    overlap_hint
        Tell each query how much a better one overlaps it; ours, for short runs.
    aifi
        Attend over the coarsest level, as both papers do. DyT has its place there.
    strides
        The levels of a timm backbone that the encoder gets, such as 8 16.
    close_look
        Let each query read its box on a narrow map at stride 4; ours, for small objects.
    relative_boxes
        Count a box's steps and errors in its own size, so that inputs may have any shape; ours.
    oriented
        Find rotated boxes. Only the DETRs can.
    backbone
        A timm model in place of ResNet-vd, or your own as module:name.
    backbone_widths
        The channels of ResNet-vd's four stages.
    backbone_depth
        The blocks in each of those stages.
    width
        The channels of the encoder and the decoder.
    heads
        The number of attention heads.
    feedforward
        The hidden channels of the transformer layers.
    decoder_layers
        The depth of the decoder.
    points
        The places that each head samples on each level.
    queries
        The most objects that the model can find in one look at an image.
    denoising_pairs
        About how many disturbed boxes the decoder learns to restore in each image.
    """

    num_classes: int = 80
    in_channels: int = 3

    eucb: BlockChoice = False
    dyconv: BlockChoice = False
    c3k2: BlockChoice = False
    fcm: BlockChoice = False
    dyt: BlockChoice = False
    refine: BlockChoice = False
    stage4: str | None = None
    stage8: str | None = None
    stage16: str | None = None
    stage32: str | None = None
    head: str | None = None
    box_loss: str | None = None
    c3k2_blocks: int = 1
    factorized: bool = True
    overlap_hint: bool = False
    aifi: bool = True
    strides: tuple[int, ...] = (8, 16, 32)
    close_look: bool = False
    relative_boxes: bool = False
    oriented: bool = False

    backbone: str | None = None
    backbone_widths: tuple[int, ...] = (64, 128, 256, 512)
    backbone_depth: int = 2
    width: int = 256
    heads: int = 8
    feedforward: int = 1024
    decoder_layers: int = 3
    points: int = 4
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
        if tuple(self.strides) not in _PYRAMIDS:
            raise InputError(
                f"strides must be two or more of 4 8 16 32 in a row, got {self.strides}"
            )
        if self.dyt and not self.aifi:
            raise InputError("dyt replaces the norms of the encoder's attention; add --aifi")
        if self.box_loss and self.oriented:
            raise InputError("box_loss compares upright boxes, so it can't go with --oriented")
        for name in PLACES:
            if not (isinstance(value := getattr(self, name), bool | str) or callable(value)):
                raise InputError(f"{name} must be True, False, or a block's name, got {value!r}")


PLACES = tuple(field.name for field in fields(DetrConfig) if field.type is BlockChoice)
STAGES = {f"stage{stride}": stride for stride in (4, 8, 16, 32)}
ADDITIONS = (*STAGES, "head", "box_loss")  # with which a trained model keeps its outputs


@dataclass(frozen=True)
class BlockOptions:
    """Blocks by name.

    Parameters
    ----------
    block
        A block for a place, by its name here or as module:name, such as head=LSK fcm=mine:CBAM.
    """

    block: Sequence[str] | None = None

    def by_place(self) -> list[tuple[str, str]]:
        blocks, places = [], (*PLACES, *ADDITIONS, "backbone")
        for text in self.block or ():
            place, _, name = text.partition("=")
            if place not in places or not name:
                raise InputError(
                    f"--block takes PLACE=NAME or PLACE=module:name, for {', '.join(places)}; "
                    f"got {text!r}"
                )
            blocks.append((place, name))
        return blocks


@dataclass(frozen=True)
class YoloConfig:
    """The defaults are YOLOv5s, release 5.0.

    Parameters
    ----------
    res2
        Use Res2Units in the YOLO backbone.
    dense
        Use DenseBlocks in the YOLO neck.
    p2
        Give the YOLO a fourth output, at stride 4.
    """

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
