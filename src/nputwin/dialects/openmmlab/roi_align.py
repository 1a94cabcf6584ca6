"""RoiAlign with mmcv's attributes: upright, rotated, and over a feature pyramid."""

from nputwin.dialects.ascend.vision.boxes import require_layout
from nputwin.dialects.ascend.vision.roi_align import images_of, pyramid_roi_align, require_image, roi_extractor
from nputwin.dialects.openmmlab import dialect
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import roi_align as regions

dialect.operator("RoiExtractor")(roi_extractor)


@dialect.operator("MMCVRoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    """For regions (image, x1, y1, x2, y2). Unlike ONNX's, "max" is the greatest of the interpolated samples."""
    bins = (output_height, output_width)
    return pyramid_roi_align([x], rois, [spatial_scale], bins, sampling_ratio, mode, aligned)


@dialect.operator("MMCVMultiLevelRoiAlign")
def multi_level_roi_align(
    rois: Tensor,
    *features: Tensor,
    output_height: int,
    output_width: int,
    featmap_strides: list[float],
    pool_mode: int = 1,
    sampling_ratio: int = 0,
    roi_scale_factor: float = -1.0,
    finest_scale: int = 56,
    aligned: bool = True,
) -> Tensor:
    """`RoiExtractor` as the TensorRT plug-in has it, which counts both end pixels of a region that it enlarges."""
    require_choice((0, 1), pool_mode=pool_mode)
    require(all(x > 0 for x in featmap_strides), "featmap_strides must be positive", featmap_strides=featmap_strides)
    scales, bins = [1 / stride for stride in featmap_strides], (output_height, output_width)
    return pyramid_roi_align(
        features, rois, scales, bins, sampling_ratio, ("max", "avg")[pool_mode], aligned,
        finest_scale=finest_scale, factor=roi_scale_factor, end_pixel=1,
    )  # fmt: skip


@dialect.operator("MMCVRoIAlignRotated")
def roi_align_rotated(
    x: Tensor,
    rois: Tensor,
    *,
    output_height: int,
    output_width: int,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    """The mean of each bin, for regions (image, x, y, width, height, radians)."""
    require_image(x)
    require_layout(("R", 6), rois=rois)
    bins = (output_height, output_width)
    require(min(bins) >= 1, "output_height and output_width must be positive", output=list(bins))
    boxes = widen(rois[:, 1:5]) * spatial_scale
    centres, sizes = boxes[:, :2] - 0.5 * aligned, boxes[:, 2:] if aligned else fn.maximum(boxes[:, 2:], 1)
    angles = -widen(rois[:, 5:]) if clockwise else widen(rois[:, 5:])
    boxes = fn.concat([centres, sizes, angles], 1)
    images = images_of(x, rois, boxes)
    pooled = regions.rotated([widen(x)], images * 0, images, boxes, bins, max(sampling_ratio, 0), "avg")
    return round_to(pooled, x.dtype)
