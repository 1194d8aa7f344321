"""Objects and detections, and all of their geometry.

`boxes` are (N, 4), xyxy, in pixels. Rotated boxes also have (N, 4, 2) `corners`, in order around
the shape in either direction, and then `boxes` holds their upright hulls.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import shapely
import torch
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from rsdet_reference import polygons

AREA_LIMITS = (32.0**2, 96.0**2)  # COCO's, between small, medium and large
ENOUGH = 0.3  # of an object, for a window, a region or a scene to show it
_AT_ONCE = 5_000  # boxes

Own = TypeVar("Own", bound="Shapes")


class Shapes:
    """What `Objects` and `Detections` share. No method changes anything in place."""

    boxes: Tensor
    labels: Tensor
    corners: Tensor | None

    @classmethod
    def of(cls: type[Own], shapes: Tensor, *others: Tensor) -> Own:
        """From (N, 4) boxes or (N, 4, 2) corners, followed by the other fields."""
        make: Any = cls
        if shapes.ndim == 2:
            return make(shapes, *others)
        return make(polygons.hulls_of(shapes), *others, shapes)

    @classmethod
    def join(cls: type[Own], parts: Iterable[Own]) -> Own:
        """One after another. If any part has corners, so has the result."""
        parts = list(parts)
        if any(part.corners is not None for part in parts):
            parts = [part.oriented() for part in parts]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(torch.cat(column) for column in columns if column[0] is not None))

    def as_lists(self) -> list[Any]:
        return [part.tolist() for part in vars(self).values() if part is not None]

    def _replace(self: Own, **changes: Tensor | None) -> Own:
        return type(self)(**vars(self) | changes)

    def select(self: Own, which: Tensor | slice | list[int]) -> Own:
        return type(self)(*(part[which] for part in vars(self).values() if part is not None))

    def to(self: Own, device: torch.device | str, **options: bool) -> Own:
        parts = (part for part in vars(self).values() if part is not None)
        return type(self)(*(part.to(device, **options) for part in parts))

    def double(self: Own) -> Own:
        """With the coordinates in float64."""
        corners = None if self.corners is None else self.corners.double()
        return self._replace(boxes=self.boxes.double(), corners=corners)

    def outlines(self) -> Tensor:
        """The corners, also of upright boxes."""
        return polygons.corners_of(self.boxes) if self.corners is None else self.corners

    def oriented(self: Own) -> Own:
        """With corners, which for upright boxes are their own."""
        return self._replace(corners=self.outlines())

    def upright(self: Own) -> Own:
        """The hulls alone."""
        return self._replace(corners=None)

    def straightened(self: Own, before: "Shapes | None" = None, aspect: float = 1) -> Own:
        """Rectangles for parallelograms, with the same centre, area and longer midline.

        Unlike taking the smallest rectangle, this can be undone. `before` are these shapes before
        a stretch was reversed, and then say which midline is the longer. The right angles are
        those of the ground, where a pixel's width is `aspect` times its height.
        """
        if self.corners is None:
            return self
        stretch, guides = _like(self.corners, [aspect, 1]), (before or self).outlines()
        return self._with_corners(polygons.straightened(self.corners * stretch, guides) / stretch)

    def mapped(self: Own, matrix: Sequence[Sequence[float]]) -> Own:
        """Follow an affine map `[[a, b, c], [d, e, f]]`, which takes x to a x + b y + c.

        Corners stay exact, so a rectangle may become a parallelogram. An upright box becomes the
        hull of its mapped corners.
        """
        (a, b, c), (d, e, f) = matrix
        if self.corners is None and (b == d == 0 or a == e == 0):
            x, y, across, down = (1, 0, b, d) if b or d else (0, 1, a, e)
            x, y = x + 2 * (across < 0), y + 2 * (down < 0)  # a mirror swaps the two ends
            boxes = self.boxes[:, [x, y, x ^ 2, y ^ 2]] if (x, y) != (0, 1) else self.boxes
            if not across == down == 1:
                boxes = boxes * _like(boxes, [across, down] * 2)
            return self._replace(boxes=boxes + _like(boxes, [c, f] * 2) if c or f else boxes)
        xs, ys = self.outlines().split(1, dim=2)
        by_x, by_y, shift = _like(xs, [[a, d], [b, e], [c, f]])
        moved = self._with_corners(xs * by_x + ys * by_y + shift)  # autocast would round a matmul
        return moved.upright() if self.corners is None else moved

    def shifted(self: Own, right: float, down: float) -> Own:
        return self.mapped([[1, 0, right], [0, 1, down]])

    def rescaled(self: Own, old: Sequence[float], new: Sequence[float]) -> Own:
        """Follow an image that is resized from one (height, width) to another."""
        return self.mapped([[new[1] / old[1], 0, 0], [0, new[0] / old[0], 0]])

    def clipped(self: Own, width: float, height: float) -> Own:
        """Cut to an image. A box that is wholly outside stays, without an area.

        A rotated box keeps its angle, and its sides move in until they touch the part that the
        image shows. So its corners may still lie outside.
        """
        return self._clipped(width, height)[0]

    def seen_in(self: Own, left: float, top: float, width: float, height: float) -> Own:
        """Those that a window shows enough of, clipped to it and in its own pixels."""
        whole = self.shifted(-left, -top)
        parts, shown = whole._clipped(width, height)
        # A box that fills much of the window stays, however far it goes on outside.
        hulls = box_sizes(whole.boxes)
        most = hulls.minimum(_like(hulls, [width, height])).prod(dim=1)
        if whole.corners is not None:
            most = most * whole.areas() / hulls.prod(dim=1)
        return parts.select((shown > ENOUGH * most).nonzero()[:, 0])

    def centres(self) -> Tensor:
        return self.outlines().mean(dim=1)

    def sizes(self) -> Tensor:
        """(N, 2): widths and heights, or the lengths of a rotated box's first two sides."""
        if self.corners is None:
            return box_sizes(self.boxes)
        return polygons.sides_of(self.corners).norm(dim=2)

    def areas(self) -> Tensor:
        return self.sizes().prod(dim=1) if self.corners is None else polygons.areas_of(self.corners)

    def overlaps(self, others: "Shapes") -> Tensor:
        """(N, M): the IoU of each with each of the others, as polygons where either has corners."""
        if self.corners is None and others.corners is None:
            return box_iou(self.boxes, others.boxes)
        common = self.boxes.new_zeros(len(self.boxes), len(others.boxes))
        for rows, columns, areas in self.to("cpu").meetings(others.to("cpu")):
            common[rows, columns] = areas.to(common)
        return (common / (self.areas()[:, None] + others.areas() - common)).nan_to_num()

    def meetings(self, others: "Shapes") -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The rows, the others' rows and the shared areas of the pairs whose hulls meet.

        They come in pieces, so that memory follows the pairs, and not the product of two counts.
        """
        if not (len(self.boxes) and len(others.boxes)):
            return
        index = shapely.STRtree(shapely.box(*others.boxes.numpy(force=True).T))
        for own in torch.arange(len(self.boxes)).split(_AT_ONCE):
            pairs = torch.from_numpy(index.query(shapely.box(*self.boxes[own].numpy(force=True).T)))
            rows, columns = own[pairs[0]], pairs[1]
            a, b = self.select(rows), others.select(columns)
            common = _shared_areas(a.boxes, b.boxes)
            if a.corners is not None or b.corners is not None:
                both = (polygons.as_polygons(side.outlines()) for side in (a, b))
                common = common.new_tensor(shapely.area(shapely.intersection(*both)))
            yield rows, columns, common

    def _with_corners(self: Own, corners: Tensor) -> Own:
        return self._replace(boxes=polygons.hulls_of(corners), corners=corners)

    def _clipped(self: Own, width: float, height: float) -> tuple[Own, Tensor]:
        """Also the area that the image shows of each."""
        ends = _like(self.boxes, [width, height] * 2)
        hulls = self._replace(boxes=self.boxes.clamp(min=0).minimum(ends), corners=None)
        if self.corners is None:
            return hulls, hulls.areas()
        areas = self.areas()
        seen = (hulls.areas() > 0) & (areas > 0)
        corners, areas = torch.where(seen[:, None, None], self.corners, 0), areas.where(seen, 0)
        if len(cut := (seen & (hulls.boxes != self.boxes).any(dim=1)).nonzero()[:, 0]):
            corners[cut], areas[cut] = polygons.tightened(corners[cut], (0, 0, width, height))
        return self._with_corners(corners), areas


@dataclass(frozen=True, eq=False)
class Objects(Shapes):
    """The true objects of one image. Labels index the class names from 0."""

    boxes: Tensor
    labels: Tensor
    corners: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Detections(Shapes):
    """What a detector found in one image, best first.

    Attributes:
        boxes: (N, 4), xyxy, in pixels. For rotated boxes these are the upright hulls.
        scores: (N,), from 0 to 1.
        labels: (N,), which index the class names from 0.
        corners: (N, 4, 2), in order around each rotated box, or None for upright boxes.
            `Detections.of(corners, scores, labels)` works out the hulls.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    corners: Tensor | None = None

    def reach(self, thresholds: Sequence[float]) -> Tensor:
        """Whether each scores at least the threshold of its class."""
        return self.scores >= self.scores.new_tensor(thresholds)[self.labels]

    def without_doubles(self, iou: float) -> "Detections":
        """Non-maximum suppression within each class."""
        if self.corners is None:
            return self.select(batched_nms(self.boxes, self.scores, self.labels, iou))
        found = self.select(self.scores.argsort(descending=True, stable=True))
        doubles = (found.overlaps(found) > iou) & (found.labels[:, None] == found.labels)
        dropped: set[int] = set()
        for better, worse in doubles.triu(1).nonzero().tolist():
            if better not in dropped:
                dropped.add(worse)
        return found.select([row for row in range(len(doubles)) if row not in dropped])


def _like(boxes: Tensor, values: Sequence[Any]) -> Tensor:
    """Boxes of whole numbers must not round what they are multiplied by."""
    own = torch.tensor(values, dtype=torch.result_type(boxes, 1.0))
    return own.to(boxes.device, non_blocking=True)  # or the host would wait for a GPU


def _shared_areas(a: Tensor, b: Tensor) -> Tensor:
    sides = a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])
    return sides.clamp(min=0).prod(dim=1)


def box_sizes(boxes: Tensor) -> Tensor:
    """Widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]
