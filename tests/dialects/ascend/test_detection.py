"""Regions, deformable convolution and suppression, against ONNX Runtime and PyTorch."""

import itertools

import onnxruntime
import pytest
import torch

import nputwin
from nputwin import npu
from tests.dialects.ascend.torch_cases import assert_equal, assert_near, rand, randn, run
from tests.support import one_node, refusal


def oracle(op_type, *tensors, **attributes):
    model, feed = one_node(op_type, {f"x{i}": x.numpy() for i, x in enumerate(tensors)}, opset=19, **attributes)
    return torch.tensor(onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0])


IMAGE = randn(2, 8, 9, 11)
ROIS = torch.tensor(
    [[1, 2.3, 1.1, 15.2, 12.7], [0, -7.3, -5.2, 30.1, 9.4], [1, 4.2, 4.2, 4.5, 4.9], [0, 80, 80, 90, 90]]
)


@pytest.mark.parametrize("sample_num", [0, 2])
@pytest.mark.parametrize("mode", range(4))
def test_roi_align_agrees_with_onnx_runtime_on_corners_moved_as_the_mode_says(mode, sample_num, engine):
    # ONNX has a least size only without the half pixel, so mode 3 is half_pixel on corners moved by that much.
    corners = ROIS[:, 1:] + torch.tensor([0, 0, 1, 1]) * (mode % 2) + (mode == 3)
    options = {"coordinate_transformation_mode": "output_half_pixel" if mode < 2 else "half_pixel"}
    options |= {"output_height": 2, "output_width": 3, "sampling_ratio": sample_num, "spatial_scale": 0.5}
    expected = oracle("RoiAlign", IMAGE, corners, ROIS[:, 0].long(), **options)
    options = {"spatial_scale": 0.5, "pooled_height": 2, "pooled_width": 3, "sample_num": sample_num}
    assert_near(run("NPURoiAlign", engine, IMAGE, ROIS, roi_end_mode=mode, **options), expected, scale=2)
    assert_near(npu.npu_roi_align(IMAGE, ROIS, roi_end_mode=mode, **options), expected, scale=2)


def test_a_vast_region_costs_no_more_than_its_image():
    y = npu.npu_roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[0, 0, 0, 1e9, 1e9]]), 1, 1, 1, 0, 0)
    assert y.item() == pytest.approx(16e-18, rel=1e-6, abs=0)


def test_position_sensitive_pooling_averages_each_bins_own_channel(engine):
    expected = torch.zeros(4, 2, 2, 2)
    for (r, roi), i, j in itertools.product(enumerate(ROIS), range(2), range(2)):
        start = roi[1:3].round() * 0.5
        step = ((roi[3:] + 1).round() * 0.5 - start).clamp(0.1) / 2
        left, top = (start + step * torch.tensor([j, i])).floor().clamp(0).int()
        right, bottom = (start + step * torch.tensor([j + 1, i + 1])).ceil().clamp(0).int()
        expected[r, :, i, j] = IMAGE[int(roi[0]), 2 * i + j :: 4, top:bottom, left:right].mean((1, 2)).nan_to_num()
    rois, options = ROIS.reshape(2, 2, 5).mT, {"spatial_scale": 0.5, "group_size": 2, "output_dim": 2}
    assert_near(run("NPUPsRoiPooling", engine, IMAGE, rois, **options), expected)
    assert_near(npu.npu_ps_roi_pooling(IMAGE, rois, **options), expected)


@pytest.mark.parametrize(("groups", "deformable_groups", "modulated"), [(1, 1, 1), (2, 4, 1), (1, 2, 0)])
def test_deformable_convolution_agrees_with_onnx_runtime(groups, deformable_groups, modulated, engine):
    weight, bias, blocks = randn(4, 8 // groups, 3, 2), randn(4), randn(2, 3, deformable_groups * 6, 4, 12) * 2
    pairs, mask = blocks[:, [1, 0]].transpose(1, 2).flatten(1, 2), blocks[:, 2] ** modulated
    options = {"strides": [2, 1], "pads": [1, 2, 0, 1], "dilations": [1, 2], "offset_group": deformable_groups}
    expected = oracle("DeformConv", IMAGE, weight, pairs, bias * modulated, mask, group=groups, **options)
    inputs = IMAGE, weight, blocks[:, : 2 + modulated].flatten(1, 2), bias if modulated else None
    options = {"kernel_sizes": [3, 2], "strides": [1, 1, 2, 1], "paddings": [1, 0, 2, 1], "dilations": [1, 1, 1, 2]}
    options |= {"groups": groups, "deformable_groups": deformable_groups, "modulated": modulated}
    y, sampled = run("NPUDeformableConv2d", engine, *inputs, outputs=2, **options)
    assert_near(y, expected, scale=16)
    assert_near(torch.conv2d(sampled, weight, inputs[3], (3, 2), groups=groups), expected, scale=16)
    assert_near(npu.npu_deformable_conv2d(*inputs, *options.values())[0], expected, scale=16)


def boxes_of(*shape):
    low = rand(*shape, 2) * 10
    return torch.cat([low, low + 2 + rand(*shape, 2, seed=1) * 6], -1)


def kept_by_onnx_runtime(boxes, scores, most, overlap, least):
    limits = torch.tensor([most]), torch.tensor([overlap]), torch.tensor([least])
    return oracle("NonMaxSuppression", boxes[None], scores[None, None], *limits)[:, 2]


BOXES, SCORES = boxes_of(60), (rand(60) * 16).floor() / 16


@pytest.mark.parametrize(("most", "pad"), [(5, 0), (50, 0), (50, 1), (0, 1)])
def test_nms_v4_keeps_what_onnx_runtime_keeps_and_pads_with_zeros(most, pad, engine):
    boxes = torch.cat([BOXES[:30], BOXES[30:].roll(2, 1)])
    kept = kept_by_onnx_runtime(boxes, SCORES, most, 0.25, 0.25).int()
    expected = [torch.nn.functional.pad(kept, (0, (most - len(kept)) * pad)), torch.tensor(len(kept)).int()]
    options = {"max_output_size": most, "pad_to_max_output_size": pad}
    assert_equal(run("NPUNmsV4", engine, boxes, SCORES, *torch.tensor([0.25, 0.25]), outputs=2, **options), expected)
    assert_equal(npu.npu_nms_v4(boxes, SCORES, most, torch.tensor(0.25), 0.25, pad), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_nms_with_mask_marks_the_rows_that_are_kept(dtype, engine):
    rows = torch.cat([BOXES, SCORES.sort(descending=True).values[:, None]], 1).to(dtype)
    kept = kept_by_onnx_runtime(rows[:, :4].float(), rows[:, 4].float(), 60, 0.25, -1.0)
    expected = [rows, torch.arange(60).int(), torch.zeros(60, dtype=torch.uint8).index_fill(0, kept, 1)]
    assert_equal(run("NPUNmsWithMask", engine, rows, outputs=3, iou_threshold=0.25), expected)
    assert_equal(npu.npu_nms_with_mask(rows, 0.25), expected)


@pytest.mark.parametrize(("box_classes", "transposed", "total"), [(1, 0, 7), (3, 0, 20), (3, 1, 20)])
def test_batch_nms_suppresses_within_a_class_and_ranks_across_them(box_classes, transposed, total, engine):
    boxes, scores = boxes_of(2, 30, box_classes).half(), ((rand(2, 30, 3) * 32).floor() / 32).half()
    boxes[:, 0], scores[:, 0] = 1, 1  # the best box has no area
    table, counts = torch.zeros(2, total, 6).half(), torch.zeros(2).int()
    for image in range(2):
        rows = []
        for label in range(3):
            box, score = boxes[image, 1:, label % box_classes].float(), scores[image, 1:, label].float()
            rows += [[*box[i], score[i], label] for i in kept_by_onnx_runtime(box, score, 4, 0.25, 0.5)]
        rows = sorted(rows, key=lambda row: -row[4])[:total]
        table[image, : len(rows)], counts[image] = torch.tensor(rows), len(rows)
    options = {"score_threshold": 0.5, "iou_threshold": 0.25, "max_size_per_class": 4, "max_total_size": total}
    options |= {"change_coordinate_frame": transposed, "transpose_box": transposed}
    boxes, expected = (
        boxes.movedim(1, -1) if transposed else boxes,
        [table[..., :4], table[..., 4], table[..., 5], counts],
    )
    assert_equal(run("NPUBatchNms", engine, boxes, scores, outputs=4, **options), expected)
    assert_equal(npu.npu_batch_nms(boxes, scores, **options), expected)


def test_no_boxes_give_empty_results():
    assert [npu.npu_roi_align(IMAGE, ROIS[:0], 1, 2, 2, n, 0).shape for n in (0, 2)] == [(0, 8, 2, 2)] * 2
    assert npu.npu_ps_roi_pooling(IMAGE, ROIS[:0].T[None], 1, 2, 2).shape == (0, 2, 2, 2)
    assert npu.npu_nms_with_mask(ROIS[:0], 0.5)[2].shape == (0,)
    assert npu.npu_nms_v4(BOXES[:0], SCORES[:0], 3, 0.5, 0)[1] == 0
    assert npu.npu_batch_nms(torch.ones(1, 0, 1, 4), torch.ones(1, 0, 2), 0, 0.5, 1, 1)[3] == 0


def deform(**changes):
    options = {"bias": None, "kernel_size": [1, 1], "stride": [1] * 4, "padding": [0] * 4} | changes
    return npu.npu_deformable_conv2d(IMAGE, randn(2, 8, 1, 1), IMAGE[:, :3], **options)


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (lambda: npu.npu_roi_align(IMAGE, ROIS, 1, 2, 2, 2, 4), ["roi_end_mode", "4"]),
        (lambda: npu.npu_roi_align(IMAGE, ROIS[:, 1:], 1, 2, 2, 2, 0), ["rois must have the shape [R, 5]"]),
        (lambda: npu.npu_roi_align(IMAGE[:1], ROIS, 1, 2, 2, 2, 0), ["must name an image"]),
        (lambda: npu.npu_roi_align(IMAGE, -ROIS, 1, 2, 2, 0, 0), ["must name an image"]),
        (lambda: npu.npu_roi_align(IMAGE, ROIS.where(ROIS < 85, torch.nan), 1, 2, 2, 0, 0), ["finite"]),
        (lambda: npu.npu_ps_roi_pooling(IMAGE, ROIS.T[None], 1, 3, 1), ["channels", "group_size"]),
        (lambda: deform(stride=[1, 1]), ["strides must be 1, 1"]),
        (lambda: deform(kernel_size=[3, 3]), ["kernel_sizes"]),
        (lambda: deform(modulated=False), ["offset's shape", "[2, 2, 9, 11]"]),
        (lambda: deform(deformable_groups=3), ["deformable_groups"]),
        (lambda: deform(groups=2), ["groups"]),
        (lambda: npu.npu_nms_v4(BOXES, SCORES[1:], 3, 0.5, 0), ["[N, 4] and [N]", "float32[59]"]),
        (lambda: npu.npu_nms_v4(BOXES, SCORES, 3, SCORES, 0), ["iou_threshold must be one number"]),
        (lambda: npu.npu_nms_v4(BOXES, SCORES, -1, 0.5, 0), ["max_output_size"]),
        (lambda: npu.npu_nms_with_mask(ROIS, 0.5), ["sorted by falling score"]),
        (lambda: npu.npu_batch_nms(boxes_of(1, 5, 2), rand(1, 5, 3), 0, 0.5, 1, 1), ["Q must be 1 or its C"]),
    ],
)
def test_bad_arguments_are_refused(call, fragments):
    with refusal(nputwin.InvalidInput, *fragments):
        call()
