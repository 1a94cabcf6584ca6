"""The ends of detectors, and primitives whose results' shapes depend on data."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nputwin.dialects.mindspore.primitives import NNRT, dialect, primitive
from nputwin.formats.dtypes import Array
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor
from nputwin.ops.suppression import survivors

_DETECTION = NNRT["DETECTION_POST_PROCESS"]


@primitive("DetectionPostProcess", _DETECTION.takes)
@functools.wraps(_DETECTION.formula)
def detection_post_process(*inputs: Tensor, scale: Sequence[float], **attributes: Any) -> list[Tensor]:
    """The kernel reads `scale` as height, width, x, y."""
    return list(_DETECTION.formula(*inputs, scale=[*scale[:1:-1], *scale[:2]], **attributes))


@dialect.operator("NonZero", eager=True)
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int32)


@dialect.operator("NonMaxSuppression", eager=True)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_size: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """Rows of image, class and box as in ONNX, or only the boxes if there is no batch, as in TensorFlow.

    Unlike ONNX's limit, `max_output_size` is for all images and classes together.
    """
    has_batch = boxes.ndim == 3
    boxes, scores = np.array(boxes, ndmin=3), np.array(scores, ndmin=3)
    fits = scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4)
    rule = "boxes and scores must be [batch, boxes, 4] and [batch, classes, boxes]"
    require(fits, rule, boxes=list(boxes.shape), scores=list(scores.shape))
    limits = [np.zeros(1) if x is None else x for x in (max_output_size, iou_threshold, score_threshold)]
    require(all(x.size == 1 for x in limits), "the limit and the thresholds must each have one element")
    most, overlap, least = (x.item() for x in limits)
    if center_point_box:
        with np.errstate(all="ignore"):
            boxes = np.concatenate([boxes[..., :2] + side * boxes[..., 2:] / 2 for side in (-1, 1)], -1)
    rows: list[tuple[int, int, int]] = []
    for image, label in np.argwhere((scores > least).any(-1)):
        row = scores[image, label]
        rows += [
            (image, label, box) for box in survivors(boxes[image], row, row > least, overlap, int(most) - len(rows))
        ]
    selected = np.array(rows, np.int32).reshape(-1, 3)
    return selected if has_batch else selected[:, 2]
