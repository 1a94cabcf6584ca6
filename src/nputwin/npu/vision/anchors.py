"""Boxes relative to anchors, and the assignment of anchors to boxes."""

from collections.abc import Sequence
from typing import Any

from nputwin.npu.vision.arguments import flags, integer_list, integers, reals, run

__all__ = [
    "npu_anchor_response_flags", "npu_bounding_box_decode", "npu_bounding_box_encode", "npu_grid_assign_positive",
    "npu_rotated_box_decode", "npu_rotated_box_encode", "npu_yolo_boxes_encode",
]  # fmt: skip

_STATISTICS = [f"{kind}{number}" for kind in ("means", "stds") for number in range(4)]


def _statistics(*numbers: float) -> dict[str, Any]:
    return reals(**dict(zip(_STATISTICS, numbers, strict=True)))


def npu_bounding_box_encode(
    anchor_box: Any, ground_truth_box: Any, means0: float, means1: float, means2: float, means3: float,
    stds0: float, stds1: float, stds2: float, stds3: float,
) -> Any:  # fmt: skip
    """The normalised shifts and log ratios that take each anchor to its box."""
    inputs = {"anchor_box": anchor_box, "ground_truth_box": ground_truth_box}
    attributes = _statistics(means0, means1, means2, means3, stds0, stds1, stds2, stds3)
    return run("npu_bounding_box_encode", "NPUBoundingBoxEncode", inputs, **attributes)


def npu_bounding_box_decode(
    rois: Any, deltas: Any, means0: float, means1: float, means2: float, means3: float,
    stds0: float, stds1: float, stds2: float, stds3: float, max_shape: Sequence[int], wh_ratio_clip: float,
) -> Any:  # fmt: skip
    """The inverse of `npu_bounding_box_encode`, clipped to `max_shape` (height, width)."""
    attributes = _statistics(means0, means1, means2, means3, stds0, stds1, stds2, stds3)
    attributes |= reals(wh_ratio_clip=wh_ratio_clip) | {"max_shapes": integer_list("max_shape", max_shape)}
    return run("npu_bounding_box_decode", "NPUBoundingBoxDecode", {"rois": rois, "deltas": deltas}, **attributes)


def npu_yolo_boxes_encode(self: Any, gt_bboxes: Any, stride: Any, performance_mode: bool = False) -> Any:
    """YOLO's targets: each centre's place in its anchor's cell, and the log ratios of the sizes."""
    inputs = {"self": self, "gt_bboxes": gt_bboxes, "stride": stride}
    return run("npu_yolo_boxes_encode", "NPUYoloBoxesEncode", inputs, **flags(performance_mode=performance_mode))


def npu_rotated_box_encode(self: Any, gt_bboxes: Any, weight: Any) -> Any:
    """The deltas from anchors `[B, 5, N]` to rotated boxes. `weight` must be five ones."""
    inputs = {"self": self, "gt_bboxes": gt_bboxes, "weight": weight}
    return run("npu_rotated_box_encode", "NPURotatedBoxEncode", inputs)


def npu_rotated_box_decode(self: Any, deltas: Any, weight: Any) -> Any:
    """The inverse of `npu_rotated_box_encode`."""
    return run("npu_rotated_box_decode", "NPURotatedBoxDecode", {"self": self, "deltas": deltas, "weight": weight})


def npu_anchor_response_flags(
    self: Any, featmap_size: Sequence[int], stride: Sequence[int], num_base_anchors: int
) -> Any:
    """uint8 flags: 1 for the anchors of each cell that holds the centre of a box."""
    return run(
        "npu_anchor_response_flags",
        "NPUAnchorResponseFlags",
        {"self": self},
        featmap_sizes=integer_list("featmap_size", featmap_size),
        strides=integer_list("stride", stride),
        **integers(num_base_anchors=num_base_anchors),
    )


def npu_grid_assign_positive(
    self: Any, overlaps: Any, box_responsible_flags: Any, max_overlaps: Any, argmax_overlaps: Any,
    gt_max_overlaps: Any, gt_argmax_overlaps: Any, num_gts: int, pos_iou_thr: float, min_pos_iou: float,
    gt_max_assign_all: bool,
) -> Any:  # fmt: skip
    """A copy of self in which each positive box holds the number, from 1, of its true box."""
    inputs = {
        "self": self, "overlaps": overlaps, "box_responsible_flags": box_responsible_flags,
        "max_overlaps": max_overlaps, "argmax_overlaps": argmax_overlaps, "gt_max_overlaps": gt_max_overlaps,
        "gt_argmax_overlaps": gt_argmax_overlaps,
    }  # fmt: skip
    attributes = integers(num_gts=num_gts) | reals(pos_iou_thr=pos_iou_thr, min_pos_iou=min_pos_iou)
    attributes |= flags(gt_max_assign_all=gt_max_assign_all)
    return run("npu_grid_assign_positive", "NPUGridAssignPositive", inputs, **attributes)
