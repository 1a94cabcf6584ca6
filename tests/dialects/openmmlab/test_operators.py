"""OpenMMLab's operators, against ONNX Runtime's standard operators, PyTorch and transformers.

tests/clients/test_mmdeploy.py compares them with mmdeploy's own kernels.
"""

import math

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator

import nputwin
from nputwin import npu
from tests.support import one_node, refusal, run_node

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def run(op_type, *arrays, engine="compiled", domain="mmdeploy", **options):
    inputs = {f"x{number}": x for number, x in enumerate(arrays)}
    results = run_node(op_type, inputs, engine, domain=domain, **options)
    return results if len(results) > 1 else results[0]


def in_onnx_runtime(op_type, *arrays, **attributes):
    model, feed = one_node(op_type, {f"x{number}": x for number, x in enumerate(arrays)}, **attributes)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


def close(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected, np.float32), rtol=2e-5, atol=2e-5, strict=True)


def corner_boxes(*shape, side=12):
    low = random.uniform(0, side, (*shape, 2))
    return np.concatenate([low, low + random.uniform(2, side, (*shape, 2))], -1).astype(np.float32)


X, BOXES, SCORES = normal(2, 4, 9, 11), corner_boxes(2, 40), random.random((2, 3, 40), np.float32)


@pytest.mark.parametrize(("mode", "padding"), [(0, 0), (1, 1), (2, 2)])
def test_grid_sampler_numbers_its_modes_as_pytorch_does(mode, padding):
    grid = normal(2, 3, 5, 2)
    expected = torch.grid_sampler(torch.tensor(X), torch.tensor(grid), mode, padding, True)
    close(run("grid_sampler", X, grid, interpolation_mode=mode, padding_mode=padding, align_corners=1), expected)


@pytest.mark.parametrize(
    ("domain", "padding", "has_mask"),
    [("mmcv", [1, 2], True), ("mmcv", [1, 2], False), ("mmdeploy", [1, 1, 2, 2], False)],
)
def test_deformable_convolutions_are_onnxs(domain, padding, has_mask):
    x, w, offset, mask, bias = X[:1, :, :5, :4], normal(2, 4, 3, 3), normal(1, 18, 3, 6), normal(1, 9, 3, 6), normal(2)
    inputs = {"x": x, "w": w, "offset": offset} | ({"bias": bias, "mask": mask} if has_mask else {})
    model, feed = one_node("DeformConv", inputs, opset=19, pads=[1, 2, 1, 2], strides=[2, 1])
    operands = (
        ("MMCVModulatedDeformConv2d", x, offset, mask, w, bias) if has_mask else ("MMCVDeformConv2d", x, offset, w)
    )
    y = run(*operands, domain=domain, padding=padding, stride=[2, 1], dilation=[1, 1], groups=1, deform_groups=1)
    close(y, ReferenceEvaluator(model).run(None, feed)[0])


def test_multi_scale_attention_is_deformable_detrs(engine):
    from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

    shapes, starts = [(4, 5), (2, 3)], np.array([0, 20])
    operands = [
        normal(2, 26, 3, 4),
        np.array(shapes),
        starts,
        normal(2, 7, 3, 2, 4, 2) / 2 + 0.5,
        normal(2, 7, 3, 2, 4),
    ]
    value, extents, *others = map(torch.tensor, operands)
    expected = MultiScaleDeformableAttention()(value, extents, shapes, *others, 64)
    close(run("MMCVMultiScaleDeformableAttention", *operands, engine=engine, im2col_step=64), expected)


def aligned_in_onnx_runtime(x, rois, scale, samples, aligned=True, bins=(2, 3)):
    options = {"coordinate_transformation_mode": "half_pixel" if aligned else "output_half_pixel"}
    options |= {"output_height": bins[0], "output_width": bins[1], "spatial_scale": scale, "sampling_ratio": samples}
    return in_onnx_runtime("RoiAlign", x, rois[:, 1:], rois[:, 0].astype(np.int64), **options)


def with_images(boxes):
    return np.column_stack([np.arange(len(boxes)) % 2, boxes]).astype(np.float32)


@pytest.mark.parametrize(("samples", "aligned"), [(0, True), (2, False)])
def test_roi_align_averages_as_onnxs_and_an_unturned_rotated_region_is_upright(samples, aligned):
    boxes = np.concatenate([BOXES[0, :6], np.float32([[3, 3, 3.5, 9]] if aligned else np.empty((0, 4)))])
    options = {
        "output_height": 2,
        "output_width": 3,
        "spatial_scale": 0.5,
        "sampling_ratio": samples,
        "aligned": aligned,
    }
    expected = aligned_in_onnx_runtime(X, with_images(boxes), 0.5, samples, aligned)
    close(run("MMCVRoiAlign", X, with_images(boxes), domain="mmcv", mode="avg", **options), expected)
    turned = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], 0 * boxes[:, 0]])
    close(run("MMCVRoIAlignRotated", X, with_images(turned), **options), expected)


def test_roi_aligns_maximum_is_of_the_interpolated_samples():
    rois = with_images(BOXES[0, :6])
    y = run("MMCVRoiAlign", X, rois, domain="mmcv", mode="max", output_height=2, output_width=3, sampling_ratio=2)
    close(y, F.max_pool2d(torch.tensor(aligned_in_onnx_runtime(X, rois, 1.0, 1, bins=(4, 6))), 2))


@pytest.mark.parametrize(("clockwise", "quarters"), [(0, -1), (1, 1)])
def test_a_region_turned_by_a_quarter_reads_the_image_turned(clockwise, quarters):
    rois = np.float32([[1, 4, 5, 4, 4, math.pi / 2]])
    y = run("MMCVRoIAlignRotated", X, rois, output_height=4, output_width=4, sampling_ratio=1, clockwise=clockwise)
    close(y, np.rot90(X[1:, :, 3:7, 2:6], quarters, (2, 3)))


@pytest.mark.parametrize("form", ["mmdeploy", "stripped", "tensorrt"])
def test_a_region_reads_the_level_of_its_size_and_is_then_enlarged(form):
    levels, sides = [normal(2, 3, 32 >> level, 32 >> level) for level in range(3)], np.float32([3, 15, 17, 31, 33, 70])
    starts = random.uniform(0, 9, (6, 2))
    rois = with_images(np.column_stack([starts, starts + sides[:, None]]))
    if form == "tensorrt":
        options = {"output_height": 2, "output_width": 3, "featmap_strides": [2.0, 4.0, 8.0], "sampling_ratio": 2}
        y = run("MMCVMultiLevelRoiAlign", rois, *levels, finest_scale=8, roi_scale_factor=1.5, **options)
    else:
        options = {"pooled_height": 2, "pooled_width": 3, "spatial_scale": [0.5, 0.25, 0.125], "sample_num": 2}
        domain = form * (form != "stripped")
        y = run("RoiExtractor", *levels, rois, domain=domain, finest_scale=8, roi_scale_factor=1.5, **options)
    larger = rois + np.float32([0, -1, -1, 1, 1]) * (sides[:, None] + (form == "tensorrt")) / 4
    pooled = [aligned_in_onnx_runtime(x, larger, 0.5 / 2**level, 2) for level, x in enumerate(levels)]
    close(y, [pooled[level][region] for region, level in enumerate([0, 0, 1, 1, 2, 2])])


def kept_by_onnx_runtime(boxes, scores, iou=0.25, least=0.0):
    return in_onnx_runtime("NonMaxSuppression", boxes, scores, np.array([99]), np.float32([iou]), np.float32([least]))


@pytest.mark.parametrize("offset", [0, 1])
def test_nms_and_soft_nms_by_method_0_keep_what_onnxs_keeps(offset):
    expected = kept_by_onnx_runtime(BOXES[:1] + np.float32([0, 0, offset, offset]), SCORES[:1, :1])[:, 2]
    boxes, scores, options = BOXES[0], SCORES[0, 0], {"domain": "mmcv", "iou_threshold": 0.25, "offset": offset}
    assert run("NonMaxSuppression", boxes, scores, **options).tolist() == expected.tolist()
    dets, indices = run("SoftNonMaxSuppression", boxes, scores, outputs=2, method=0, min_score=1e-9, **options)
    assert indices.tolist() == expected.tolist()
    close(dets, np.column_stack([boxes, scores])[expected])


@pytest.mark.parametrize(("method", "factor"), [(1, 2 / 3), (2, math.exp(-1 / 9 / 0.5))])
def test_soft_nms_lowers_a_score_by_the_papers_formulas(method, factor):
    boxes, scores = np.float32([[1, 0, 3, 2], [0, 0, 2, 2], [9, 9, 10, 10]]), np.float32([0.8, 0.9, 0.7])  # IoU of 1/3
    dets, indices = run("SoftNonMaxSuppression", boxes, scores, domain="mmcv", outputs=2, method=method, sigma=0.5)
    assert indices.tolist() == [1, 2, 0]
    close(dets[:, 4], [0.9, 0.7, 0.8 * factor])


def test_rotated_nms_suppresses_by_the_rotated_overlap():
    centred = np.concatenate([(BOXES[..., :2] + BOXES[..., 2:]) / 2, BOXES[..., 2:] - BOXES[..., :2]], -1)
    upright = np.concatenate([centred, np.zeros((2, 40, 1), np.float32)], -1)
    kept = run("NMSRotated", upright, SCORES, iou_threshold=0.25, score_threshold=0.5)
    assert kept.tolist() == kept_by_onnx_runtime(BOXES, SCORES, least=0.5).tolist()
    pairs = np.concatenate([centred, normal(2, 40, 1)], -1).transpose(1, 0, 2)
    in_degrees = pairs * np.float32([1, 1, 1, 1, 180 / math.pi])
    is_apart = npu.npu_rotated_iou(in_degrees, in_degrees)[:, 0, 1] <= 0.1
    kept = run("NMSRotated", pairs, np.ones((40, 1, 2), np.float32), iou_threshold=0.1)
    assert 5 < is_apart.sum() < 35 and kept[kept[:, 2] == 1, 0].tolist() == np.flatnonzero(is_apart).tolist()


def test_nms_match_pairs_each_suppressed_box_with_the_one_that_is_kept():
    rows = run("NMSMatch", BOXES, SCORES, np.float32([0.25]), np.float32([0]))
    kept = set(map(tuple, kept_by_onnx_runtime(BOXES, SCORES).tolist()))
    assert set(map(tuple, rows[:, :3].tolist())) <= kept
    assert sorted(map(tuple, rows[:, [0, 1, 3]].tolist())) == sorted(set(np.ndindex(2, 3, 40)) - kept)


def test_batched_forms_give_each_images_best_and_pad():
    kept, scores = kept_by_onnx_runtime(BOXES, SCORES, least=0.8), SCORES.transpose(0, 2, 1)
    options = {"iou_threshold": 0.25, "score_threshold": 0.8}
    dets, labels, indices = run(
        "TRTBatchedNMS", BOXES[:, :, None], scores, outputs=3, num_classes=3, topk=-1, keep_topk=30, **options
    )
    on_ascend = run(
        "BatchMultiClassNMS", BOXES[:, :, None], scores, outputs=4, max_size_per_class=30, max_total_size=30, **options
    )
    for image in range(2):
        own = sorted(kept[kept[:, 0] == image].tolist(), key=lambda row: -SCORES[tuple(row)])
        padding = [-1] * (30 - len(own))
        assert padding and labels[image].tolist() == [label for _, label, _ in own] + padding
        assert indices[image].tolist() == [box for *_, box in own] + padding
        close(dets[image], [[*BOXES[image, row[2]], SCORES[tuple(row)]] for row in own] + [[0] * 5] * len(padding))
    close(on_ascend[0], dets[..., :4])


def test_the_small_operators_of_heads(engine):
    indices, anchors = random.integers(0, 40, (2, 5)), BOXES[0, :3]
    close(run("GatherTopk", BOXES, indices, engine=engine), np.take_along_axis(BOXES, indices[..., None], 1))
    close(run("Mark", X, engine=engine, func="detector_forward", id=0, shape=[2, 4]), X)
    priors = run("GridPriorsTRT", anchors, np.zeros(2, int), np.zeros(3, int), engine=engine, stride_h=8, stride_w=4)
    close(priors, np.concatenate([anchors + [4 * x, 8 * y] * 2 for y in range(2) for x in range(3)]))
    for mode, axis in enumerate([2, 2, 3, 3]):
        flips = [axis] * (mode % 2 == 0)
        expected = torch.tensor(X).flip(flips).cummax(axis).values.flip(flips)
        close(run("MMCVCornerPool", X, engine=engine, domain="mmcv", mode=mode), expected)


@pytest.mark.parametrize(
    ("operands", "options", "fragment"),
    [
        (("grid_sampler", X, normal(2, 3, 5, 2)), {"padding_mode": 3}, "padding_mode must be"),
        (("NMSRotated", BOXES, SCORES), {"iou_threshold": 0.5}, "[B, N, 5]"),
        (("MMCVRoiAlign", X, np.float32([[2, 0, 0, 1, 1]])), {"output_height": 1, "output_width": 1}, "name an image"),
        (("MMCVRoiAlign", X, np.float32([[0, 0, 0, 1e6, 1e6]])), {"output_height": 1, "output_width": 1}, "samples"),
        (("MMCVRoIAlignRotated", X, np.float32([[0, 1, 1, 1, 1, np.nan]])), {"output_height": 1, "output_width": 1},
         "finite"),
        (("RoiExtractor", X, X[:, :2], np.float32([[0, 0, 0, 1, 1]])), {}, "agree in type, batch and channels"),
    ],
)  # fmt: skip
def test_a_broken_rule_is_named(operands, options, fragment):
    with refusal(nputwin.Error, operands[0], fragment):
        run(*operands, **options)
