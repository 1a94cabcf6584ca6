"""Operators that keep some elements, so that their outputs' shapes depend on data."""

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats.dtypes import Array
from nputwin.lang import at_once
from nputwin.lang.checks import checked_axis, require
from nputwin.ops.suppression import suppress


@dialect.operator("NonZero", eager=True)
def non_zero(x: Array) -> Array:
    return np.argwhere(x.astype(bool)).T.astype(np.int64)


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.ravel(), 0) if axis is None else (x, checked_axis(axis, x.ndim))


@dialect.operator("Compress", eager=True)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    x, axis = _along(x, axis)
    require(condition.ndim == 1, f"condition must be a vector, not of shape {list(condition.shape)}")
    extent = x.shape[axis]
    require(not condition[extent:].any(), f"condition selects an element past the {extent} that the axis has")
    return x.take(np.flatnonzero(condition), axis)


@dialect.operator("Unique", outputs=("y", "indices", "inverse_indices", "counts"), eager=True)
def unique(x: Array, *, axis: int | None = None, sorted: bool = True) -> tuple[Array, ...]:
    x, axis = _along(x, axis)
    # Ranks stand in for the elements, because NumPy compares no rows of strings or of narrow floats.
    keys = x if x.dtype.kind in "biufcO" else x.astype(np.float32)
    if x.ndim > 1:
        keys = np.unique(keys, return_inverse=True)[1].reshape(x.shape)
    _, firsts, inverse, counts = np.unique(keys, True, True, True, axis if x.ndim > 1 else None)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    return x.take(firsts, axis), *(part.ravel().astype(np.int64) for part in (firsts, inverse, counts))


def _scalar(x: Array | None, default: float, name: str) -> float:
    require(x is None or x.size == 1, f"{name} must have one element")
    return default if x is None else x.item()


@dialect.operator("NonMaxSuppression", eager=True)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: bool = False,
) -> Array:
    fits = scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4)
    shapes = f"{list(boxes.shape)} and {list(scores.shape)}"
    require(fits, f"boxes and scores must be [batch, boxes, 4] and [batch, classes, boxes], not {shapes}")
    most = _scalar(max_output_boxes_per_class, 0, "max_output_boxes_per_class")
    overlap = _scalar(iou_threshold, 0, "iou_threshold")
    require(0 <= overlap <= 1, f"iou_threshold must be in [0, 1], not {overlap}")
    least = _scalar(score_threshold, -np.inf, "score_threshold")
    qualifies = scores >= least if score_threshold is None else scores > least
    if center_point_box:
        with np.errstate(all="ignore"):
            boxes = np.concatenate([boxes[..., :2] + side * boxes[..., 2:] / 2 for side in (-1, 1)], -1)
    places = np.zeros((*scores.shape[:2], min(max(int(most), 0), scores.shape[2])), bool)
    operands = (boxes, scores, qualifies, np.array(overlap, boxes.dtype), places)
    kept = at_once.compute("suppress", *operands) if boxes.dtype == scores.dtype == np.float32 else suppress(*operands)
    return np.column_stack([*np.nonzero(kept >= 0)[:2], kept[kept >= 0]])
