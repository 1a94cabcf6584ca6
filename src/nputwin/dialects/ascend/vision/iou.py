"""Intersection over union and its kin, for upright and rotated boxes."""

import math
from itertools import pairwise
from typing import NamedTuple

from nputwin.dialects.ascend.common import dialect
from nputwin.dialects.ascend.vision.boxes import Span, fields, require_layout, require_pairs, spans
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor, cast, round_to
from nputwin.library.elementary import atan

_MARGIN = 0.01
"""What torch_npu and CANN's plug-in have NPUIou add to each width and height."""
_TINY = 1e-10


@dialect.operator("NPUIou")
def iou(bboxes: Tensor, gtboxes: Tensor, *, mode: int = 0) -> Tensor:
    """The `[M, N]` intersections over union of M `gtboxes` and N `bboxes`, given as (x1, y1, x2, y2). Mode 1 divides
    by the area of the gtbox instead. Each box's width and height have 0.01 added. As on the A2 and A3, those of the
    intersection do not, so equal boxes give less than 1; the 950 adds it there too.

    Source: Ascend/op-plugin: test/test_base_ops/test_iou.py
    """
    require_layout(("N", 4), bboxes=bboxes, gtboxes=gtboxes)
    require_choice((0, 1), mode=mode)
    (ax, ay), (bx, by) = spans(bboxes, -1), spans(gtboxes[:, None], -1)
    shared = fn.maximum(ax.shared_with(bx), 0) * fn.maximum(ay.shared_with(by), 0)
    own, truth = ((x.size + _MARGIN) * (y.size + _MARGIN) for x, y in ((ax, ay), (bx, by)))
    return round_to(shared / (truth if mode else own + truth - shared), bboxes.dtype)


class _Pairs:
    """Boxes `[4, N]` against as many others as `[1, N]`, or against each of M others as `[M, N]`."""

    def __init__(self, boxes: Tensor, gtboxes: Tensor, trans: bool, is_cross: bool, mode: int) -> None:
        require(mode == 0, "mode must be 0, since upstream gives no formula for another", mode=mode)
        (require_layout if is_cross else require_pairs)((4, "N"), boxes=boxes, gtboxes=gtboxes)
        self.own = ax, ay = spans(boxes[:, None], 0, trans)
        self.truth = bx, by = spans(fn.unsqueeze(gtboxes, 2 if is_cross else 1), 0, trans)
        shared = fn.maximum(ax.shared_with(bx), 0) * fn.maximum(ay.shared_with(by), 0)
        self.union = ax.size * ay.size + bx.size * by.size - shared + _TINY
        self.iou = shared / self.union
        self.hull = ax.joined_with(bx), ay.joined_with(by)

    def distance(self) -> Tensor:
        """The squared distance of the centres, over the squared diagonal of the box that holds both."""
        across, down = (a.centre - b.centre for a, b in zip(self.own, self.truth, strict=True))
        width, height = self.hull
        return (across * across + down * down) / (width * width + height * height + _TINY)


@dialect.operator("NPUGiou")
def giou(boxes: Tensor, gtboxes: Tensor, *, trans: bool = False, is_cross: bool = False, mode: int = 0) -> Tensor:
    """The generalised IoU of each pair of boxes `[4, N]`, as `[N, 1]`. A box is (x1, y1, x2, y2), or with `trans` its
    centre and size.

    Source: Ascend/pytorch: test/custom_ops/test_npu_giou.py
    Refused: `is_cross`, and a `mode` other than 0.
    """
    require(not is_cross, "is_cross must be 0, since upstream defines no crossed GIoU", is_cross=is_cross)
    pairs = _Pairs(boxes, gtboxes, trans, is_cross, mode)
    hull = pairs.hull[0] * pairs.hull[1] + _TINY
    return round_to(pairs.iou - (hull - pairs.union) / hull, boxes.dtype).transpose(1, 0)


@dialect.operator("NPUDiou")
def diou(boxes: Tensor, gtboxes: Tensor, *, trans: bool = False, is_cross: bool = False, mode: int = 0) -> Tensor:
    """The distance IoU of each pair of boxes `[4, N]`, as `[1, N]`; with `is_cross`, of each of M `gtboxes` with each
    box, as `[M, N]`. A box is (x1, y1, x2, y2), or with `trans` its centre and size.

    Source: Ascend/pytorch: test/custom_ops/test_npu_diou.py
    Inferred: the crossed values, for which upstream gives only the shape.
    Refused: a `mode` other than 0.
    """
    pairs = _Pairs(boxes, gtboxes, trans, is_cross, mode)
    return round_to(pairs.iou - pairs.distance(), boxes.dtype)


@dialect.operator("NPUCiou")
def ciou(
    boxes: Tensor,
    gtboxes: Tensor,
    *,
    trans: bool = False,
    is_cross: bool = True,
    mode: int = 0,
    atan_sub_flag: bool = False,
) -> Tensor:
    """The complete IoU: NPUDiou less a penalty for differing aspect ratios. `atan_sub_flag` concerns only gradients.

    Source: Ascend/pytorch: test/custom_ops/test_npu_ciou.py
    Inferred: the crossed values, for which upstream gives only the shape; and no penalty for two equal boxes, where
    the test's formula divides 0 by 0 in float32.
    Refused: a `mode` other than 0.
    """
    pairs = _Pairs(boxes, gtboxes, trans, is_cross, mode)
    own, truth = (atan(x.size / y.size) for x, y in (pairs.own, pairs.truth))
    aspect = (truth - own) * (truth - own) * (4 / math.pi**2)
    penalty = aspect * aspect / (fn.maximum(1 - pairs.iou, 0) + aspect + _TINY)
    return round_to(pairs.iou - pairs.distance() - penalty, boxes.dtype)


class _Rotated(NamedTuple):
    x: Tensor
    y: Tensor
    half_width: Tensor
    half_height: Tensor
    degrees: Tensor

    @classmethod
    def of(cls, boxes: Tensor, corners: bool) -> "_Rotated":
        x, y, width, height, degrees = fields(boxes, -1, 5)
        if corners:
            across, down = Span(x, width), Span(y, height)
            x, y, width, height = across.centre, down.centre, across.size, down.size
        return cls(x, y, abs(width) * 0.5, abs(height) * 0.5, degrees)

    @property
    def area(self) -> Tensor:
        return self.half_width * self.half_height * 4


def _rotated_pairs(boxes: Tensor, query_boxes: Tensor, trans: bool) -> tuple[_Rotated, _Rotated]:
    """Both, ready to broadcast to `[B, N, K, 1]`."""
    require_layout(("B", "N", 5), boxes=boxes, query_boxes=query_boxes)
    rule = "boxes and query_boxes must have one batch size"
    require(may_equal(boxes.shape[0], query_boxes.shape[0]), rule, boxes=boxes, query_boxes=query_boxes)
    return _Rotated.of(boxes[:, :, None, None], trans), _Rotated.of(query_boxes[:, None, :, None], trans)


def _turned(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = fn.cos(degrees * (math.pi / 180)), fn.sin(degrees * (math.pi / 180))
    return x * cos - y * sin, x * sin + y * cos


def _crossings(start: Tensor, change: Tensor, limit: Tensor, within: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """When `start + t * change` enters and leaves `[-limit, limit]`. Any times will do for a value that is constant."""
    change = fn.where(fn.equal(change, 0), 1, change)
    a, b = (-limit - start) / change, (limit - start) / change
    return fn.clip(fn.minimum(a, b), *within), fn.clip(fn.maximum(a, b), *within)


def _shared_area(a: _Rotated, b: _Rotated) -> Tensor:
    """In b's frame, a's outline clamped into b encloses the shared area, which is then the integral of x dy around it.

    Unlike clipping polygons, this is continuous in its inputs, so edges that coincide need no special case.
    """
    centre_x, centre_y = _turned(a.x - b.x, a.y - b.y, -b.degrees)
    edge = fn.arange(4)
    right, up = (cast(1 - (corner & 2), a.x.dtype) for corner in (edge + 1, edge))
    # A quarter turn takes each corner to the next.
    x, y = _turned(right * a.half_width, up * a.half_height, a.degrees - b.degrees)
    dx, dy = _turned((-up - right) * a.half_width, (right - up) * a.half_height, a.degrees - b.degrees)
    x, y = x + centre_x, y + centre_y

    enters, leaves = _crossings(y, dy, b.half_height, (fn.full((), 0, x.dtype), fn.full((), 1, x.dtype)))
    times = (enters, *_crossings(x, dx, b.half_width, (enters, leaves)), leaves)
    points = [(t, fn.clip(x + t * dx, -b.half_width, b.half_width)) for t in times]
    first, second, third = ((t1 - t0) * (x0 + x1) for (t0, x0), (t1, x1) in pairwise(points))
    area = fn.reduce_sum((first + second + third) * dy, -1, keepdims=True) * 0.5
    # Rounding leaves a little of the edges' cancelling terms, but boxes that are apart must give exactly 0.
    return fn.where(_lies_beside(a, b) | _lies_beside(b, a), 0, fn.clip(area, 0, fn.minimum(a.area, b.area)))


def _lies_beside(a: _Rotated, b: _Rotated) -> Tensor:
    """Whether all of a is beyond one of b's sides."""
    x, y = _turned(a.x - b.x, a.y - b.y, -b.degrees)
    angle = (a.degrees - b.degrees) * (math.pi / 180)
    cos, sin = abs(fn.cos(angle)), abs(fn.sin(angle))
    beside = abs(x) >= b.half_width + a.half_width * cos + a.half_height * sin
    return beside | (abs(y) >= b.half_height + a.half_width * sin + a.half_height * cos)


@dialect.operator("NPURotatedOverlaps")
def rotated_overlaps(boxes: Tensor, query_boxes: Tensor, *, trans: bool = False) -> Tensor:
    """The `[B, N, K]` areas that boxes `[B, N, 5]` share with query boxes `[B, K, 5]`. A box is (x, y, width, height,
    degrees), or with `trans` (x1, y1, x2, y2, degrees).

    Source: Ascend/op-plugin: test/test_base_ops/test_rotated_overlaps.py
    Inferred: a positive angle turns the x axis toward the y axis, which gives that test's recorded results.
    """
    return round_to(_shared_area(*_rotated_pairs(boxes, query_boxes, trans))[..., 0], boxes.dtype)


@dialect.operator("NPURotatedIou")
def rotated_iou(
    boxes: Tensor,
    query_boxes: Tensor,
    *,
    trans: bool = False,
    mode: int = 0,
    is_cross: bool = True,
    v_threshold: float = 0.0,
    e_threshold: float = 0.0,
) -> Tensor:
    """The areas of NPURotatedOverlaps, each over the union of its two boxes.

    Source: Ascend/op-plugin: test/test_base_ops/test_rotated_iou.py
    Inferred: two boxes with no area give 0.
    Refused: `mode`, `is_cross`, `v_threshold` and `e_threshold` other than their defaults.
    """
    require_choice([0], mode=mode, v_threshold=v_threshold, e_threshold=e_threshold)
    require(is_cross, "is_cross must be 1, since upstream defines no other result", is_cross=is_cross)
    a, b = _rotated_pairs(boxes, query_boxes, trans)
    shared = _shared_area(a, b)
    return round_to(fn.where(fn.equal(shared, 0), 0, shared / (a.area + b.area - shared))[..., 0], boxes.dtype)
