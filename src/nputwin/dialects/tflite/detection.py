"""The ends of detectors."""

import numpy as np

from nputwin.dialects.nnrt.detection import detection_post_process
from nputwin.dialects.tflite.operators import Input, current_node, operator
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor


@operator("TFLite_Detection_PostProcess")
def detection_postprocess(
    boxes: Input,
    scores: Input,
    anchors: Input,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Tensor]:
    """A box may be followed by the coordinates of key points, which are not read."""
    require(boxes.rank == 3, "boxes must be [batch, anchors, coordinates]", boxes=boxes)
    return detection_post_process(
        boxes.real()[..., :4], scores.real(), anchors.real(), scale=(y_scale, x_scale, h_scale, w_scale),
        nms_iou_threshold=nms_iou_threshold, nms_score_threshold=nms_score_threshold, max_detections=max_detections,
        detections_per_class=detections_per_class, max_classes_per_detection=max_classes_per_detection,
        num_classes=num_classes, use_regular_nms=use_regular_nms, node=current_node(),
    )  # fmt: skip


def _kept(
    boxes: Array, scores: Array, most: int, most_overlap: float, least: float, sigma: float = 0
) -> tuple[Array, Array]:
    """With `sigma`, each kept box lowers the scores of those that it overlaps."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores, kept = np.prod(high - low, 1), scores.copy(), list[int]()
    waiting = np.flatnonzero(scores > least)
    while waiting.size and len(kept) < most:
        kept.append(best := waiting[scores[waiting].argmax()])
        waiting = waiting[waiting != best]
        shared = np.prod(np.maximum(np.minimum(high[waiting], high[best]) - np.maximum(low[waiting], low[best]), 0), 1)
        overlaps = np.nan_to_num(shared / (areas[waiting] + areas[best] - shared))
        scores[waiting] *= np.exp(-0.5 / sigma * overlaps**2) if sigma > 0 else 1
        waiting = waiting[(overlaps < most_overlap) & (scores[waiting] > least)]
    return np.array(kept, np.int32), scores[kept]


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(
    boxes: Input,
    scores: Input,
    max_output_size: Input,
    iou_threshold: Input,
    score_threshold: Input,
    sigma: Input | None = None,
) -> list[Tensor]:
    """The indices of the boxes that are kept, padded with zeros; with `sigma` their scores; and their number."""
    require_dtype([dtypes.float32], boxes=boxes, scores=scores)
    require(
        scores.rank == 1 and may_match(boxes.shape, (scores.shape[0], 4)),
        "boxes must be [n, 4], and scores [n]",
        boxes=boxes,
        scores=scores,
    )
    most = int(static.scalar_of(max_output_size))
    require(most >= 0, "max_output_size must not be negative", max_output_size=most)

    def padded(boxes: Array, scores: Array, *numbers: Array) -> list[Array]:
        found = _kept(boxes, scores, most, *map(float, numbers))
        return [*(np.pad(x, (0, most - len(x))) for x in found), np.array(len(found[0]), np.int32)]

    numbers = [x.reshape() for x in (iou_threshold, score_threshold, sigma) if x is not None]
    types = [TensorType(dtypes.int32, (most,)), TensorType(dtypes.float32, (most,)), TensorType(dtypes.int32, ())]
    indices, values, count = fn.call(padded, [boxes, scores, *numbers], types)
    return [indices, count] if sigma is None else [indices, values, count]
