"""Non-maximum suppression in the forms that mmcv and mmdeploy export."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nputwin.dialects.ascend.vision.boxes import require_layout
from nputwin.dialects.ascend.vision.nms import batch_nms
from nputwin.dialects.openmmlab import dialect
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import may_equal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.ops.suppression import survivors

dialect.operator("BatchMultiClassNMS", outputs=("boxes", "scores", "classes", "count"))(batch_nms)


def _as_floats(boxes: Array, scores: Array, fields: int, batched: bool) -> tuple[Array, Array]:
    """Boxes `[B, N, fields]` with scores `[B, classes, N]`, or `[N, fields]` with `[N]`."""
    leading = (scores.shape[0], scores.shape[2]) if batched and scores.ndim == 3 else scores.shape
    fits = scores.ndim == (3 if batched else 1) and boxes.shape == (*leading, fields)
    expected = f"[B, N, {fields}] and [B, classes, N]" if batched else f"[N, {fields}] and [N]"
    found = f"{boxes.dtype}{list(boxes.shape)} and {scores.dtype}{list(scores.shape)}"
    require(fits and boxes.dtype.kind == scores.dtype.kind == "f", f"boxes and scores must be {expected}, not {found}")
    wide = np.promote_types(boxes.dtype, np.float32)
    return boxes.astype(wide), scores.astype(wide)


def _iou(box: Array, others: Array) -> Array:
    shared = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0).prod(1)
    return shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared)


def _rotated_iou(box: Array, others: Array) -> Array:
    """In the frame of `box`, each other outline clamped into it encloses the shared area: the integral of x dy."""
    box, others = box.astype(np.float64), others.astype(np.float64)
    half_width, half_height = abs(box[2:4]) / 2
    centres = ((others[:, 0] - box[0]) + 1j * (others[:, 1] - box[1])) * np.exp(-1j * box[4])
    corners = (abs(others[:, 2:3]) * [1, -1, -1, 1] + 1j * abs(others[:, 3:4]) * [1, 1, -1, -1]) / 2
    starts = centres[:, None] + corners * np.exp(1j * (others[:, 4:] - box[4]))
    edges = np.roll(starts, -1, 1) - starts
    # The clamped outline is straight between the times at which an edge crosses the line of one of the four sides.
    crossings = [(side * half_width - starts.real) / edges.real for side in (-1, 1)]
    crossings += [(side * half_height - starts.imag) / edges.imag for side in (-1, 1)]
    times = np.sort(np.clip(np.nan_to_num([np.zeros(starts.shape), *crossings, np.ones(starts.shape)]), 0, 1), 0)
    points = starts + times * edges
    x, y = np.clip(points.real, -half_width, half_width), np.clip(points.imag, -half_height, half_height)
    shared = ((x[1:] + x[:-1]) * np.diff(y, axis=0)).sum((0, 2)) / 2
    return shared / (abs(box[2] * box[3]) + abs(others[:, 2] * others[:, 3]) - shared)


def _greedy_rounds(
    boxes: Array, scores: Array, least: float, suppresses: Callable[[Array, Array], Array]
) -> Iterator[tuple[int, int, int, Array]]:
    """Each image, class and box above the score `least` that is kept, with the boxes that it suppresses."""
    for image, label in np.argwhere((scores > least).any(-1)):
        own = scores[image, label]
        waiting = np.argsort(-own, kind="stable")
        while waiting.size and own[best := waiting[0]] > least:
            with np.errstate(all="ignore"):
                is_suppressed = suppresses(boxes[image, best], boxes[image, waiting[1:]])
            yield image, label, best, waiting[1:][is_suppressed]
            waiting = waiting[1:][~is_suppressed]


@dialect.operator("NonMaxSuppression", eager=True)
def nms(boxes: Array, scores: Array, *, iou_threshold: float = 0.0, offset: int = 0) -> Array:
    """The indices of the boxes that are kept, by falling score. `offset` is added to each width and height."""
    boxes, scores = _as_floats(boxes, scores, 4, batched=False)
    boxes[:, 2:] += offset
    return survivors(boxes, scores, np.ones(len(scores), bool), iou_threshold, len(scores))


@dialect.operator("SoftNonMaxSuppression", outputs=("dets", "indices"), eager=True)
def soft_nms(
    boxes: Array,
    scores: Array,
    *,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 0.001,
    method: int = 1,
    offset: int = 0,
) -> tuple[Array, Array]:
    """Each kept box lowers the scores of those that it overlaps: to 0 (0), linearly (1) or by a Gaussian (2)."""
    require_choice(range(3), method=method)
    corners, current = _as_floats(boxes, scores, 4, batched=False)
    corners[:, 2:] += offset
    waiting, kept = np.arange(len(scores)), []
    with np.errstate(all="ignore"):
        while waiting.size:
            kept.append(best := waiting[current[waiting].argmax()])
            waiting = waiting[waiting != best]
            iou = _iou(corners[best], corners[waiting])
            lowered = np.where(iou >= iou_threshold, (1 - iou) * method, 1)
            current[waiting] *= np.exp(-iou * iou / sigma) if method == 2 else lowered
            waiting = waiting[~(current[waiting] < min_score)]
    indices = np.array(kept, np.int64)
    return np.column_stack([boxes[indices], current[indices].astype(boxes.dtype)]), indices


@dialect.operator("NMSRotated", eager=True)
def nms_rotated(boxes: Array, scores: Array, *, iou_threshold: float, score_threshold: float = 0.0) -> Array:
    """Rows of (image, class, box), as ONNX's NonMaxSuppression gives them, for boxes (x, y, width, height, radians)."""
    boxes, scores = _as_floats(boxes, scores, 5, batched=True)
    rounds = _greedy_rounds(boxes, scores, score_threshold, lambda a, b: _rotated_iou(a, b) > iou_threshold)
    return np.array([kept for *kept, _ in rounds], np.int64).reshape(-1, 3)


@dialect.operator("NMSMatch", eager=True)
def nms_match(boxes: Array, scores: Array, iou_threshold: Array, score_threshold: Array) -> Array:
    """Rows of (image, class, a box that is kept, a box that it suppresses)."""
    boxes, scores = _as_floats(boxes, scores, 4, batched=True)
    fits = all(x.size == 1 and x.dtype.kind in "fiu" for x in (iou_threshold, score_threshold))
    require(fits, "iou_threshold and score_threshold must be one number each")
    rounds = _greedy_rounds(boxes, scores, score_threshold.item(), lambda a, b: _iou(a, b) >= iou_threshold.item())
    return np.array([(*kept, other) for *kept, others in rounds for other in others], np.int64).reshape(-1, 4)


@dialect.operator("TRTBatchedNMS", outputs=("dets", "labels", "indices"))
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    num_classes: int,
    topk: int,
    keep_topk: int,
    iou_threshold: float,
    score_threshold: float,
    background_label_id: int = -1,
    is_normalized: bool = False,
    clip_boxes: bool = False,
    return_index: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Suppression among the best `topk` of each class, then each image's best `keep_topk`, as rows of box and score.

    Boxes are `[B, N, 1 or C, 4]` and scores `[B, N, C]`. Padding is 0 in `dets`, and -1 in `labels` and `indices`.
    """
    require_layout(("B", "N", "Q", 4), boxes=boxes)
    require_layout(("B", "N", num_classes), scores=scores)
    is_shared = may_equal(boxes.shape[2], 1)
    fits = may_match(boxes.shape[:2], scores.shape[:2]) and (is_shared or may_equal(boxes.shape[2], num_classes))
    require(fits, "boxes must have the B and N of scores, and Q must be 1 or its C", boxes=boxes, scores=scores)
    require(keep_topk >= 1, "keep_topk must be positive", keep_topk=keep_topk)
    corners, values = widen(boxes).broadcast_to((*scores.shape, 4)), widen(scores)
    is_eligible = (values > score_threshold) & ~fn.equal(fn.arange(num_classes), background_label_id)
    rows, select = (scores.shape[0], keep_topk), partial(_best_of_each_image, iou_threshold, topk, keep_topk)
    results = [TensorType(corners.dtype, (*rows, 5)), *[TensorType(dtypes.int32, rows)] * 2]
    dets, labels, indices = fn.call(select, [corners, values, is_eligible], results)
    if clip_boxes:
        dets = fn.where(fn.arange(5) < 4, fn.clip(dets, 0, 1), dets)
    if not is_shared:  # the plug-in counts through all the boxes of one class before the next
        indices = fn.where(labels < 0, -1, labels * scores.shape[1] + indices)
    return round_to(dets, boxes.dtype), labels, indices


def _best_of_each_image(
    most_overlap: float, topk: int, keep: int, corners: Array, scores: Array, is_eligible: Array
) -> tuple[Array, Array, Array]:
    dets = np.zeros((len(scores), keep, 5), corners.dtype)
    labels, indices = (np.full((len(scores), keep), -1, np.int32) for _ in range(2))
    for image, (boxes, values, eligible) in enumerate(zip(corners, scores, is_eligible, strict=True)):
        pairs = []
        for label in np.flatnonzero(eligible.any(0)):
            best = np.argsort(-values[:, label], kind="stable")[: topk if topk > 0 else None]
            kept = survivors(boxes[best, label], values[best, label], eligible[best, label], most_overlap, keep)
            pairs += [(box, label) for box in best[kept]]
        found = np.array(pairs, np.int64).reshape(-1, 2)
        box, label = found[np.argsort(-values[tuple(found.T)], kind="stable")[:keep]].T
        dets[image, : len(box)] = np.column_stack([boxes[box, label], values[box, label]])
        labels[image, : len(box)], indices[image, : len(box)] = label, box
    return dets, labels, indices
