"""Non-maximum suppression."""

from functools import partial

import numpy as np

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.dialects.ascend.vision.boxes import require_layout
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import may_equal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.ops.suppression import survivors


@dialect.operator("NPUNmsV4", outputs=("indices", "count"), eager=True)
def nms_v4(
    boxes: Array,
    scores: Array,
    iou_threshold: Array,
    scores_threshold: Array,
    *,
    max_output_size: int,
    pad_to_max_output_size: bool = False,
) -> tuple[Array, Array]:
    """The int32 indices of the boxes `[N, 4]` that greedy suppression keeps, by falling score, and their count. A box
    needs a score above `scores_threshold`, and is dropped for an IoU above `iou_threshold` with one that is kept.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/（beta）torch_npu-npu_nms_v4.md
    Inferred: as in TensorFlow's NonMaxSuppressionV4, both tests are strict, corners may be in either order, the lower
    index wins a tie, and the padding is 0.
    """
    floats = [dtype.numpy for dtype in FLOATS]
    types = f"{boxes.dtype}{list(boxes.shape)} and {scores.dtype}{list(scores.shape)}"
    fits = scores.ndim == 1 and boxes.shape == (len(scores), 4) and boxes.dtype in floats and scores.dtype in floats
    require(fits, f"boxes and scores must be floats of the shapes [N, 4] and [N], not {types}")
    for name, x in (("iou_threshold", iou_threshold), ("scores_threshold", scores_threshold)):
        is_number = x.size == 1 and (x.dtype in floats or x.dtype.kind in "fiu")
        require(is_number, f"{name} must be one number, not {x.dtype}{list(x.shape)}")
    require(0 <= max_output_size < 2**31, f"max_output_size must be from 0 to 2**31 - 1, not {max_output_size}")
    boxes, scores = boxes.astype(np.float32), scores.astype(np.float32)
    kept = survivors(boxes, scores, scores > scores_threshold.item(), iou_threshold.item(), max_output_size)
    indices = np.zeros(max_output_size if pad_to_max_output_size else len(kept), np.int32)
    indices[: len(kept)] = kept
    return indices, np.array(len(kept), np.int32)


@dialect.operator("NPUNmsWithMask", outputs=("boxes", "indices", "mask"))
def nms_with_mask(box_scores: Tensor, *, iou_threshold: float = 0.5) -> tuple[Tensor, Tensor, Tensor]:
    """Greedy suppression of rows `[N, 5]`, each two corners and a score. The outputs are the same rows, the int32
    numbers `0..N-1`, and a uint8 1 for each row that is kept.

    Source: hicann/ops-cv: image/nms_with_mask/README.md
    Refused: a score above the one before it, since upstream does not say whether the device sorts.
    """
    require_layout(("N", 5), box_scores=box_scores)
    rows, numbers = widen(box_scores), fn.arange(box_scores.shape[0])
    earlier = fn.gather(rows[:, 4], fn.maximum(numbers - 1, 0))
    ranks = fn.checked(numbers, rows[:, 4] <= earlier, "the rows must be sorted by falling score")

    def mark(rows: Array, ranks: Array) -> Array:
        kept = survivors(rows[:, :4], -ranks, ranks >= 0, iou_threshold, len(rows))
        return np.isin(ranks, kept).astype(np.uint8)

    (mask,) = fn.call(mark, [rows, ranks], [TensorType(dtypes.uint8, numbers.shape)])
    return box_scores, cast(numbers, dtypes.int32), mask


@dialect.operator("NPUBatchNms", "BatchMultiClassNMS", outputs=("boxes", "scores", "classes", "count"))
def batch_nms(
    boxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: float,
    iou_threshold: float,
    max_size_per_class: int,
    max_total_size: int,
    change_coordinate_frame: bool = False,
    transpose_box: bool = False,
) -> list[Tensor]:
    """Greedy suppression within each class of scores `[B, N, C]`, then each image's best `max_total_size`, padded with
    zeros. Boxes are `[B, N, 1 or C, 4]`, or with `transpose_box` `[B, 1 or C, 4, N]`; one with no area is dropped.
    `change_coordinate_frame` has no effect, as it concerns a window that torch_npu never passes.

    Source: hicann/ops-cv: objdetect/batch_multi_class_non_max_suppression/tests/assets/golden.py
    """
    require_layout(("B", "Q", 4, "N") if transpose_box else ("B", "N", "Q", 4), boxes=boxes)
    require_layout(("B", "N", "C"), scores=scores)
    corners = fn.move_axis(boxes, -1, 1) if transpose_box else boxes
    fits = may_equal(corners.shape[2], scores.shape[2]) or may_equal(corners.shape[2], 1)
    rule = "boxes must have the B and N of scores, and Q must be 1 or its C"
    require(fits and may_match(corners.shape[:2], scores.shape[:2]), rule, boxes=boxes, scores=scores)
    sizes = {"max_size_per_class": max_size_per_class, "max_total_size": max_total_size}
    require(min(sizes.values()) >= 1, "max_size_per_class and max_total_size must be positive", **sizes)
    corners, batch = widen(corners).broadcast_to((*scores.shape, 4)), scores.shape[0]
    is_eligible = (widen(scores) > score_threshold) & fn.reduce("and", corners[..., :2] < corners[..., 2:], -1)
    detect = partial(_detections, iou_threshold, max_size_per_class, max_total_size)
    results = [TensorType(corners.dtype, (batch, max_total_size, 6)), TensorType(dtypes.int32, (batch,))]
    table, count = fn.call(detect, [corners, widen(scores), is_eligible], results)
    return [*(round_to(x, boxes.dtype) for x in (table[..., :4], table[..., 4], table[..., 5])), count]


def _detections(
    most_overlap: float, most_in_class: int, most: int, corners: Array, scores: Array, is_eligible: Array
) -> tuple[Array, Array]:
    """For each image, rows of a box, its score and its class; and how many there are."""
    table, counts = np.zeros((len(scores), most, 6), corners.dtype), np.zeros(len(scores), np.int32)
    for image in range(len(scores)):
        rows = [table[image, :0]]
        for label in np.flatnonzero(is_eligible[image].any(0)):
            box, score, eligible = (x[image, :, label] for x in (corners, scores, is_eligible))
            kept = survivors(box, score, eligible, most_overlap, most_in_class)
            rows.append(np.column_stack([box[kept], score[kept], np.full(len(kept), label)]))
        found = np.concatenate(rows)
        counts[image] = count = min(len(found), most)
        table[image, :count] = found[np.argsort(-found[:, 4], kind="stable")[:count]]
    return table, counts
