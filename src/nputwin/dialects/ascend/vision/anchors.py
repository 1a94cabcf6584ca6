"""Boxes relative to anchors, and the assignment of anchors to boxes."""

import math

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.dialects.ascend.vision.boxes import Span, fields, require_layout, require_pairs, spans, stack
from nputwin.dialects.ascend.vision.data_movement import INDICES
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library.elementary import atan, tan

_DEGREE = math.pi / 180


@dialect.operator("NPUBoundingBoxEncode")
def bounding_box_encode(
    anchor_box: Tensor,
    ground_truth_box: Tensor,
    *,
    means0: float, means1: float, means2: float, means3: float,
    stds0: float, stds1: float, stds2: float, stds3: float,
) -> Tensor:  # fmt: skip
    """For boxes `[N, 4]` whose width is `x2 - x1 + 1`: the shift of the centre over the anchor's size, then the
    logarithm of the ratio of sizes; each less its mean and over its deviation.

    Source: Ascend/pytorch: test/custom_ops/test_npu_bounding_box_encode.py
    """
    require_pairs(("N", 4), anchor_box=anchor_box, ground_truth_box=ground_truth_box)
    shifts, growths = [], []
    for anchor, truth in zip(spans(anchor_box, 1), spans(ground_truth_box, 1), strict=True):
        size = anchor.size + 1 + 1e-7
        shifts.append((truth.centre - anchor.centre) / size)
        growths.append(fn.log(abs((truth.size + 1) / size)))
    terms = zip(shifts + growths, (means0, means1, means2, means3), (stds0, stds1, stds2, stds3), strict=True)
    return stack([round_to((delta - mean) / std, anchor_box.dtype) for delta, mean, std in terms], 1)


@dialect.operator("NPUBoundingBoxDecode")
def bounding_box_decode(
    rois: Tensor,
    deltas: Tensor,
    *,
    means0: float, means1: float, means2: float, means3: float,
    stds0: float, stds1: float, stds2: float, stds3: float,
    max_shapes: list[int],
    wh_ratio_clip: float,
) -> Tensor:  # fmt: skip
    """The inverse of NPUBoundingBoxEncode, clipped to 0 and to 1 less than `max_shapes` (height, width), with 0 for
    NaN. The logarithm of a side's growth is clipped to `±|ln(wh_ratio_clip)|`. These are the results of the A2 and A3;
    CANN's golden function for the 950 clips to `max_shapes` itself, and leaves the growth free.

    Source: Ascend/op-plugin: test/test_base_ops/test_bounding_box_decode.py
    """
    require_pairs(("N", 4), rois=rois, deltas=deltas)
    require(len(max_shapes) == 2, "max_shapes must be a height and a width", max_shapes=max_shapes)
    require(wh_ratio_clip >= 0, "wh_ratio_clip must not be negative", wh_ratio_clip=wh_ratio_clip)
    limit = abs(math.log(wh_ratio_clip)) if wh_ratio_clip else math.inf
    terms = zip(fields(deltas, 1, 4), (means0, means1, means2, means3), (stds0, stds1, stds2, stds3), strict=True)
    plain = [delta * std + mean for delta, mean, std in terms]
    growths = [fn.clip(growth, -limit, limit) for growth in plain[2:]]
    across, down = (
        Span.around(anchor.centre + (anchor.size + 1) * shift, (anchor.size + 1) * fn.exp(growth) - 1)
        for anchor, shift, growth in zip(spans(rois, 1), plain[:2], growths, strict=True)
    )
    corners = zip((across.low, down.low, across.high, down.high), list(max_shapes)[::-1] * 2, strict=True)
    return stack([round_to(fn.where(x > 0, fn.minimum(x, most - 1), 0), rois.dtype) for x, most in corners], 1)


@dialect.operator("NPUYoloBoxesEncode")
def yolo_boxes_encode(anchors: Tensor, gt_bboxes: Tensor, stride: Tensor, *, performance_mode: bool = False) -> Tensor:
    """For corner boxes `[N, 4]`: the shift of the centre over the box's stride, plus 0.5, clipped to
    `[1e-6, 1 - 1e-6]`; then the logarithm of the ratio of sizes, taken as at least 1e-6. `performance_mode` only lowers
    the device's precision, and has no effect.

    Source: Ascend/op-plugin: test/test_base_ops/test_yolo_boxes_encode.py
    Inferred: the whole formula, from the results recorded there and in torch_npu's test/contrib/test_bbox_coder.py.
    """
    require_pairs(("N", 4), anchors=anchors, gt_bboxes=gt_bboxes)
    require_dtype(INDICES, stride=stride)
    require(
        may_match(stride.shape, anchors.shape[:1]), "stride must have the shape [N]", anchors=anchors, stride=stride
    )
    pairs = list(zip(spans(anchors, 1), spans(gt_bboxes, 1), strict=True))
    shifts = [(truth.centre - anchor.centre) / cast(stride, anchor.low.dtype) + 0.5 for anchor, truth in pairs]
    growths = [fn.log(fn.maximum(truth.size / anchor.size, 1e-6)) for anchor, truth in pairs]
    return round_to(stack([*(fn.clip(shift, 1e-6, 1 - 1e-6) for shift in shifts), *growths], 1), gt_bboxes.dtype)


def _unit_weights(weight: Tensor) -> Tensor:
    """Ones, as `[5, 1]`, whose use ends the run in an error unless `weight` is the same."""
    require_layout([5], weight=weight)
    rule = "weight must be all ones, since upstream does not say how it applies"
    return cast(fn.checked(fn.full([5], 1, dtypes.int64), fn.equal(weight, 1), rule), widen(weight).dtype)[:, None]


def _slope(boxes: Tensor) -> Tensor:
    return tan(widen(boxes[:, 4]) * _DEGREE)


@dialect.operator("NPURotatedBoxEncode")
def rotated_box_encode(anchors: Tensor, gt_bboxes: Tensor, weight: Tensor) -> Tensor:
    """For boxes `[B, 5, N]` of (x1, y1, x2, y2, degrees): the shift of the centre over the anchor's size, the logarithm
    of the ratio of sizes, and the difference of the angles' tangents.

    Source: Ascend/op-plugin: test/test_base_ops/test_rotated_box.py
    Inferred: the whole formula, from that test's recorded results.
    Refused: a weight other than 1.
    """
    require_pairs(("B", 5, "N"), anchors=anchors, gt_bboxes=gt_bboxes)
    pairs = list(zip(spans(anchors, 1), spans(gt_bboxes, 1), strict=True))
    shifts = [(truth.centre - anchor.centre) / anchor.size for anchor, truth in pairs]
    growths = [fn.log(truth.size / anchor.size) for anchor, truth in pairs]
    deltas = stack([*shifts, *growths, _slope(gt_bboxes) - _slope(anchors)], 1)
    return round_to(deltas * _unit_weights(weight), anchors.dtype)


@dialect.operator("NPURotatedBoxDecode")
def rotated_box_decode(anchors: Tensor, deltas: Tensor, weight: Tensor) -> Tensor:
    """The inverse of NPURotatedBoxEncode. Angles are between -90 and 90 degrees.

    Source: Ascend/op-plugin: test/test_base_ops/test_rotated_box.py
    Inferred: the whole formula, from that test's recorded results.
    Refused: a weight other than 1.
    """
    require_pairs(("B", 5, "N"), anchors=anchors, deltas=deltas)
    plain = fields(widen(deltas) * _unit_weights(weight), 1, 5)
    across, down = (
        Span.around(anchor.centre + anchor.size * shift, anchor.size * fn.exp(growth))
        for anchor, shift, growth in zip(spans(anchors, 1), plain[:2], plain[2:4], strict=True)
    )
    degrees = atan(_slope(anchors) + plain[4]) / _DEGREE
    return round_to(stack([across.low, down.low, across.high, down.high, degrees], 1), anchors.dtype)


@dialect.operator("NPUAnchorResponseFlags")
def anchor_response_flags(
    gt_bboxes: Tensor, *, featmap_sizes: list[int], strides: list[int], num_base_anchors: int
) -> Tensor:
    """uint8 `[H * W * num_base_anchors]`: 1 for the anchors of each cell that holds the centre of a box. The column is
    x over `strides[0]` and the row y over `strides[1]`, both clamped to the map; a centre that is not finite is 0.

    Source: hicann/ops-cv: objdetect/anchor_response_flags/tests/assets/golden.py
    """
    require_layout(("N", 4), gt_bboxes=gt_bboxes)
    fits = len(featmap_sizes) == len(strides) == 2 and min(*featmap_sizes, *strides, num_base_anchors) >= 1
    rule = "featmap_sizes and strides must be two positive numbers each, and num_base_anchors positive"
    require(fits, rule, featmap_sizes=featmap_sizes, strides=strides, num_base_anchors=num_base_anchors)
    column, row = (
        cast(fn.clip(fn.floor(fn.where(abs(x.centre) < math.inf, x.centre, 0) / stride), 0, cells - 1), dtypes.int64)
        for x, stride, cells in zip(spans(gt_bboxes, 1), strides, featmap_sizes[::-1], strict=True)
    )
    flags = fn.scatter(fn.full(featmap_sizes, 0, dtypes.uint8), fn.full((), 1, dtypes.uint8), row, column)
    return flags[..., None].broadcast_to((*featmap_sizes, num_base_anchors)).reshape(-1)


@dialect.operator("NPUGridAssignPositive")
def grid_assign_positive(
    assigned: Tensor,
    overlaps: Tensor,
    box_responsible_flags: Tensor,
    max_overlaps: Tensor,
    argmax_overlaps: Tensor,
    gt_max_overlaps: Tensor,
    gt_argmax_overlaps: Tensor,
    *,
    num_gts: int,
    pos_iou_thr: float,
    min_pos_iou: float,
    gt_max_assign_all: bool,
) -> Tensor:
    """Each flagged box whose `max_overlaps` is above `pos_iou_thr` is assigned `argmax_overlaps + 1`. Then each of the
    first `num_gts` true boxes whose `gt_max_overlaps` is above `min_pos_iou` gives its own number, from 1, to its best
    box if that is flagged; with `gt_max_assign_all`, to every flagged box with that overlap.

    Source: Ascend/pytorch: test/custom_ops/test_npu_grid_assign_positive.py
    Inferred: the second step, which that test leaves out, from the manual's account of the attributes.
    """
    require_layout(("K", "N"), overlaps=overlaps)
    require_dtype(FLOATS, assigned=assigned, max_overlaps=max_overlaps, gt_max_overlaps=gt_max_overlaps)
    require_dtype(INDICES, argmax_overlaps=argmax_overlaps, gt_argmax_overlaps=gt_argmax_overlaps)
    require_dtype((dtypes.uint8, dtypes.bool_), box_responsible_flags=box_responsible_flags)
    truths, boxes = overlaps.shape
    for name, x, length in (
        ("assigned", assigned, boxes),
        ("box_responsible_flags", box_responsible_flags, boxes),
        ("max_overlaps", max_overlaps, boxes),
        ("argmax_overlaps", argmax_overlaps, boxes),
        ("gt_max_overlaps", gt_max_overlaps, truths),
        ("gt_argmax_overlaps", gt_argmax_overlaps, truths),
    ):
        rule = f"{name} must have an entry for each {'row' if name.startswith('gt_') else 'column'} of overlaps"
        require(may_match(x.shape, (length,)), rule, overlaps=overlaps, **{name: x})

    number, best = fn.arange(truths)[:, None] + 1, widen(gt_max_overlaps)[:, None]
    if gt_max_assign_all:
        is_best = fn.equal(widen(overlaps), best)
    else:
        is_best = fn.equal(fn.arange(boxes), cast(gt_argmax_overlaps, dtypes.int64)[:, None])
    claim = fn.reduce_max(fn.where(is_best & (best > min_pos_iou) & (number <= num_gts), number, 0), 0)
    owner = cast(fn.where(claim > 0, claim, cast(argmax_overlaps, dtypes.int64) + 1), assigned.dtype)
    is_positive = (claim > 0) | (widen(max_overlaps) > pos_iou_thr)
    return fn.where(cast(box_responsible_flags, dtypes.bool_) & is_positive, owner, assigned)
