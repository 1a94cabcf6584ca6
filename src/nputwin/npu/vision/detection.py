"""Overlaps, non-maximum suppression, and sampling of regions."""

from collections.abc import Sequence
from typing import Any

from nputwin.npu.vision.arguments import flags, integer_list, integers, reals, run

__all__ = [
    "npu_batch_nms", "npu_ciou", "npu_deformable_conv2d", "npu_diou", "npu_giou", "npu_iou", "npu_nms_v4",
    "npu_nms_with_mask", "npu_ps_roi_pooling", "npu_ptiou", "npu_roi_align", "npu_rotated_iou", "npu_rotated_overlaps",
]  # fmt: skip


def npu_iou(bboxes: Any, gtboxes: Any, mode: int = 0) -> Any:
    """The `[M, N]` intersections over union, or for mode 1 over the area of the gtbox."""
    return run("npu_iou", "NPUIou", {"bboxes": bboxes, "gtboxes": gtboxes}, **integers(mode=mode))


def npu_ptiou(bboxes: Any, gtboxes: Any, mode: int = 0) -> Any:
    """The same as `npu_iou`."""
    return run("npu_ptiou", "NPUIou", {"bboxes": bboxes, "gtboxes": gtboxes}, **integers(mode=mode))


def npu_giou(self: Any, gtboxes: Any, trans: bool = False, is_cross: bool = False, mode: int = 0) -> Any:
    """The generalised IoU of each pair of boxes `[4, N]`, as `[N, 1]`."""
    attributes = flags(trans=trans, is_cross=is_cross) | integers(mode=mode)
    return run("npu_giou", "NPUGiou", {"self": self, "gtboxes": gtboxes}, **attributes)


def npu_diou(self: Any, gtboxes: Any, trans: bool = False, is_cross: bool = False, mode: int = 0) -> Any:
    """The distance IoU of boxes `[4, N]`: `[1, N]`, or `[M, N]` if crossed."""
    attributes = flags(trans=trans, is_cross=is_cross) | integers(mode=mode)
    return run("npu_diou", "NPUDiou", {"self": self, "gtboxes": gtboxes}, **attributes)


def npu_ciou(
    self: Any, gtboxes: Any, trans: bool = False, is_cross: bool = True, mode: int = 0, atan_sub_flag: bool = False
) -> Any:
    """The complete IoU of boxes `[4, N]`: `[1, N]`, or `[M, N]` if crossed."""
    attributes = flags(trans=trans, is_cross=is_cross, atan_sub_flag=atan_sub_flag) | integers(mode=mode)
    return run("npu_ciou", "NPUCiou", {"self": self, "gtboxes": gtboxes}, **attributes)


def npu_rotated_overlaps(self: Any, query_boxes: Any, trans: bool = False) -> Any:
    """The `[B, N, K]` areas that rotated boxes `[B, N, 5]` and `[B, K, 5]` share."""
    inputs = {"self": self, "query_boxes": query_boxes}
    return run("npu_rotated_overlaps", "NPURotatedOverlaps", inputs, **flags(trans=trans))


def npu_rotated_iou(
    self: Any, query_boxes: Any, trans: bool = False, mode: int = 0, is_cross: bool = True,
    v_threshold: float = 0.0, e_threshold: float = 0.0,
) -> Any:  # fmt: skip
    """The `[B, N, K]` intersections over union of rotated boxes `[B, N, 5]` and `[B, K, 5]`."""
    attributes = flags(trans=trans, is_cross=is_cross) | integers(mode=mode)
    attributes |= reals(v_threshold=v_threshold, e_threshold=e_threshold)
    return run("npu_rotated_iou", "NPURotatedIou", {"self": self, "query_boxes": query_boxes}, **attributes)


def npu_nms_v4(
    self: Any, scores: Any, max_output_size: int, iou_threshold: Any, scores_threshold: Any,
    pad_to_max_output_size: bool = False,
) -> tuple[Any, Any]:  # fmt: skip
    """The indices of the boxes that greedy suppression keeps, and their count."""
    inputs = {"self": self, "scores": scores, "iou_threshold": iou_threshold, "scores_threshold": scores_threshold}
    attributes = integers(max_output_size=max_output_size) | flags(pad_to_max_output_size=pad_to_max_output_size)
    return run("npu_nms_v4", "NPUNmsV4", inputs, 2, **attributes)


def npu_nms_with_mask(input: Any, iou_threshold: float) -> tuple[Any, Any, Any]:
    """For rows of a box and its score, by falling score: the rows, their numbers, and a uint8 1 for each one kept."""
    return run("npu_nms_with_mask", "NPUNmsWithMask", {"input": input}, 3, **reals(iou_threshold=iou_threshold))


def npu_batch_nms(
    self: Any, scores: Any, score_threshold: float, iou_threshold: float, max_size_per_class: int,
    max_total_size: int, change_coordinate_frame: bool = False, transpose_box: bool = False,
) -> tuple[Any, Any, Any, Any]:  # fmt: skip
    """Suppression within each class. Returns each image's best boxes, their scores and classes, and their count."""
    attributes = reals(score_threshold=score_threshold, iou_threshold=iou_threshold)
    attributes |= integers(max_size_per_class=max_size_per_class, max_total_size=max_total_size)
    attributes |= flags(change_coordinate_frame=change_coordinate_frame, transpose_box=transpose_box)
    return run("npu_batch_nms", "NPUBatchNms", {"self": self, "scores": scores}, 4, **attributes)


def npu_roi_align(
    self: Any, rois: Any, spatial_scale: float, pooled_height: int, pooled_width: int, sample_num: int,
    roi_end_mode: int,
) -> Any:  # fmt: skip
    """Bilinear averages over a grid of bins in each region (image, x1, y1, x2, y2)."""
    attributes = reals(spatial_scale=spatial_scale) | integers(pooled_height=pooled_height, pooled_width=pooled_width)
    attributes |= integers(sample_num=sample_num, roi_end_mode=roi_end_mode)
    return run("npu_roi_align", "NPURoiAlign", {"self": self, "rois": rois}, **attributes)


def npu_ps_roi_pooling(self: Any, rois: Any, spatial_scale: float, group_size: int, output_dim: int) -> Any:
    """Position-sensitive averages over a grid of bins in each of the regions `[B, 5, R]`."""
    attributes = reals(spatial_scale=spatial_scale) | integers(group_size=group_size, output_dim=output_dim)
    return run("npu_ps_roi_pooling", "NPUPsRoiPooling", {"self": self, "rois": rois}, **attributes)


def npu_deformable_conv2d(
    input: Any, weight: Any, offset: Any, bias: Any, kernel_size: Sequence[int], stride: Sequence[int],
    padding: Sequence[int], dilation: Sequence[int] = (1, 1, 1, 1), groups: int = 1, deformable_groups: int = 1,
    modulated: bool = True,
) -> tuple[Any, Any]:  # fmt: skip
    """A convolution whose taps are moved by `offset`. Also returns the input as the taps sample it."""
    return run(
        "npu_deformable_conv2d",
        "NPUDeformableConv2d",
        {"input": input, "weight": weight, "offset": offset, "bias": bias},
        2,
        kernel_sizes=integer_list("kernel_size", kernel_size),
        strides=integer_list("stride", stride),
        paddings=integer_list("padding", padding),
        dilations=integer_list("dilation", dilation),
        **integers(groups=groups, deformable_groups=deformable_groups),
        **flags(modulated=modulated),
    )
