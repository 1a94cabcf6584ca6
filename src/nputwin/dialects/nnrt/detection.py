"""The end of a single-shot detector: decoding boxes and suppressing those that overlap.

The header gives no formula. The parameters are those of TensorFlow Lite's operator of this name, whose meaning we take.
"""

import math
from collections.abc import Sequence

from nputwin.dialects.nnrt.operations import flag, integer, operation, real
from nputwin.dialects.nnrt.tensors import writes_of
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.loops import unrolled
from nputwin.lang.tensor import Tensor, cast
from nputwin.library import spatial

_NONE = -math.inf
"""The score of a box that is out of the running."""


def _corners(boxes: Tensor, anchors: Tensor, scale: Sequence[float]) -> Tensor:
    """From (y, x, height, width) relative to the anchors, to (top, left, bottom, right)."""
    centres = [boxes[..., i] / scale[i] * anchors[:, i + 2] + anchors[:, i] for i in (0, 1)]
    halves = [0.5 * fn.exp(boxes[..., i] / scale[i]) * anchors[:, i] for i in (2, 3)]
    sides = (centre + sign * half for sign in (-1, 1) for centre, half in zip(centres, halves, strict=True))
    return fn.concat([side[..., None] for side in sides], -1)


def _area(low: Tensor, high: Tensor) -> Tensor:
    return fn.maximum(high[..., 0] - low[..., 0], 0) * fn.maximum(high[..., 1] - low[..., 1], 0)


def _for_each_image(x: Tensor, *places: Tensor) -> Tensor:
    return fn.gather(x, fn.coordinates(places[0].shape, 0), *places)


def _survivors(corners: Tensor, scores: Tensor, count: int, most_overlap: float) -> tuple[Tensor, Tensor]:
    """Greedy suppression in each row of scores `[batch, rows, anchors]`: scores and anchors, `[batch, rows, count]`."""
    low, high = corners[:, None, :, :2], corners[:, None, :, 2:]
    areas, best_scores, winners = _area(low, high), [], []
    for _ in unrolled(range(count)):
        best_scores.append(fn.reduce_max(scores, -1, keepdims=True))
        winners.append(winner := fn.arg_extreme("maximum", scores, -1, keepdims=True))
        box = _for_each_image(corners, winner)
        shared = _area(fn.maximum(low, box[..., :2]), fn.minimum(high, box[..., 2:]))
        overlaps = shared / (areas + _area(box[..., :2], box[..., 2:]) - shared) > most_overlap
        scores = fn.where(overlaps | fn.equal(fn.arange(scores.shape[-1]), winner), _NONE, scores)
    return fn.concat(best_scores, -1), fn.concat(winners, -1)


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    order = fn.argsort(scores, descending=True)[..., :count]
    return fn.gather(scores, *fn.indices_along(order, -1)), order


@operation(
    "DETECTION_POST_PROCESS",
    92,
    "floats",
    outputs=range(4, 5),
    input_size=integer(131),
    scale=real(132, size=None, is_list=True),
    nms_iou_threshold=real(133),
    nms_score_threshold=real(134),
    max_detections=integer(135),
    detections_per_class=integer(136),
    max_classes_per_detection=integer(137),
    num_classes=integer(138),
    use_regular_nms=flag(139),
    out_quantized=flag(140),
)
def detection_post_process(
    boxes: Tensor,
    scores: Tensor,
    anchors: Tensor,
    *,
    scale: Sequence[float],
    input_size: int = 0,
    nms_iou_threshold: float = 0.0,
    nms_score_threshold: float = 0.0,
    max_detections: int = 0,
    detections_per_class: int = 0,
    max_classes_per_detection: int = 0,
    num_classes: int = 0,
    use_regular_nms: bool = False,
    out_quantized: bool = False,
    node: SourceNode,
) -> list[Tensor]:
    """Boxes, classes, scores and their number, for each image. Places that no detection fills hold zeros."""
    fits = boxes.rank == scores.rank == 3 and may_match(boxes.shape, (*scores.shape[:2], 4))
    rule = "boxes must be [batch, anchors, 4], scores [batch, anchors, classes] and anchors [anchors, 4]"
    require(fits and may_match(anchors.shape, boxes.shape[1:]), rule, boxes=boxes, scores=scores, anchors=anchors)
    require(len(scale) == 4 and min(scale) > 0, "scale must be four positive numbers", scale=scale)
    background = scores.shape[2] - num_classes
    fits = num_classes >= 1 and may_be_at_most(0, background) and may_be_at_most(background, 1)
    require(
        fits, "scores must hold num_classes classes, after a background or none", scores=scores, num_classes=num_classes
    )
    counts = {"max_detections": max_detections, "max_classes_per_detection": max_classes_per_detection}
    for name, count in (counts | ({"detections_per_class": detections_per_class} if use_regular_nms else {})).items():
        require(count >= 1, f"{name} must be positive", **{name: count})

    corners, scores, batch = _corners(boxes, anchors, scale), scores[..., background:], boxes.shape[0]
    most = min(max_detections, int(boxes.shape[1]))
    if use_regular_nms:  # each class alone, and then the best of them all
        most = min(most, detections_per_class)
        eligible = fn.move_axis(fn.where(scores >= nms_score_threshold, scores, _NONE), 2, 1)
        found, places = (x.reshape(batch, -1) for x in _survivors(corners, eligible, most, nms_iou_threshold))
        found, order = _best(found, max_detections)
        places, classes, is_filled = _for_each_image(places, order), order / most, found > _NONE
    else:  # each box by its best class, and then the best classes of those that survive
        tops = fn.reduce_max(scores, -1)[:, None]
        tops, places = _survivors(corners, fn.where(tops >= nms_score_threshold, tops, _NONE), most, nms_iou_threshold)
        found, classes = _best(_for_each_image(scores, places[:, 0]), max_classes_per_detection)
        each = (found, classes, places[:, 0, :, None], tops[:, 0, :, None] > _NONE)
        found, classes, places, is_filled = (x.broadcast_to(found.shape).reshape(batch, -1) for x in each)

    def listed(x: Tensor) -> Tensor:
        spare = max_detections * max_classes_per_detection - x.shape[1]
        x = fn.where(fn.unsqueeze(is_filled, *range(2, x.rank)), x, 0)
        return spatial.pad(x, [(0, 0), (0, spare), (0, 0)][: x.rank])

    def counted(x: Tensor, position: int) -> Tensor:
        declared = writes_of(node)[position]
        is_plain = declared.dtype in (dtypes.int32, dtypes.int64) and declared.quantisation is None
        return cast(x, declared.dtype if declared.dtype and is_plain else boxes.dtype)

    require(len(node.outputs) == 4, "there must be four outputs")
    total = fn.reduce_sum(cast(is_filled, dtypes.int64), -1)
    return [listed(_for_each_image(corners, places)), counted(listed(classes), 1), listed(found), counted(total, 3)]
