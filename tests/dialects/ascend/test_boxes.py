"""Overlaps and anchors, against PyTorch compositions, SciPy, and the results that upstream's tests record."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection

import nputwin
from nputwin import npu
from tests.dialects.ascend.torch_cases import assert_equal, assert_near, rand, randn, run
from tests.support import refusal


def corner_boxes(count, seed=0):
    low = rand(count, 2, seed=seed) * 8
    return torch.cat([low, low + 1 + rand(count, 2, seed=seed + 1) * 8], 1)


def centres(boxes):
    return (boxes[..., :2] + boxes[..., 2:4]) / 2


def sizes(boxes):
    return boxes[..., 2:4] - boxes[..., :2]


def shared_area(a, b):
    return (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(0).prod(-1)


A, B = corner_boxes(9), corner_boxes(9, seed=2)


@pytest.mark.parametrize(("mode", "dtype"), [(0, torch.float32), (1, torch.float32), (0, torch.float16)])
def test_iou_has_a_row_for_each_true_box_and_a_margin(mode, dtype, engine):
    a, b = A.to(dtype).double(), B[:4, None].to(dtype).double()
    shared, own, truth = shared_area(a, b), (sizes(a) + 0.01).prod(-1), (sizes(b) + 0.01).prod(-1)
    expected = shared / (truth if mode else own + truth - shared)
    assert_near(run("NPUIou", engine, A.to(dtype), B[:4].to(dtype), mode=mode), expected, dtype)


def test_iou_gives_what_upstream_records_of_the_a2():
    boxes, truth = torch.tensor([[0, 0, 10, 10], [10, 10, 20, 20]]), torch.tensor([[0, 0, 10, 20], [10, 10, 20, 20]])
    for mode, recorded in enumerate([[0.4985, 0.9961], [0.4990, 0.9980]]):
        actual = npu.npu_iou(boxes.half(), truth.half(), mode)
        torch.testing.assert_close(actual, torch.tensor(recorded).diag().half(), rtol=1e-3, atol=0)


def penalised_iou(op_type, a, b):
    union = sizes(a).prod(-1) + sizes(b).prod(-1) - shared_area(a, b)
    iou, hull = shared_area(a, b) / union, a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])
    if op_type == "NPUGiou":
        return (iou - 1 + union / hull.prod(-1)).T
    diou = iou - (centres(a) - centres(b)).square().sum(-1) / hull.square().sum(-1)
    v = (2 / math.pi * (torch.atan2(*sizes(a).unbind(-1)) - torch.atan2(*sizes(b).unbind(-1)))) ** 2
    return diou if op_type == "NPUDiou" else diou - v * v / (1 - iou + v)


@pytest.mark.parametrize("trans", [0, 1])
@pytest.mark.parametrize(
    ("op_type", "is_cross"), [("NPUGiou", 0), ("NPUDiou", 0), ("NPUDiou", 1), ("NPUCiou", 0), ("NPUCiou", 1)]
)
def test_the_kin_of_iou_follow_their_formulas(op_type, is_cross, trans, engine):
    truth = B[:4] if is_cross else B
    inputs = [(torch.cat([centres(x), sizes(x)], 1) if trans else x).T for x in (A, truth)]
    expected = penalised_iou(op_type, A.double(), truth.double().unsqueeze(is_cross))
    assert_near(run(op_type, engine, *inputs, trans=trans, is_cross=is_cross), expected)


def test_ciou_of_a_box_with_itself_is_one(engine):
    assert_near(run("NPUCiou", engine, A.T, A.T, is_cross=0), torch.ones(1, 9))


def recorded_boxes(least, *counts):
    """The inputs of upstream's tests of rotated boxes."""
    draws = np.random.RandomState(1234)
    parts = (
        [draws.uniform(least, 60, (*n, 2)), draws.randint(1, 20, (*n, 2)), draws.randint(-180, 180, (*n, 1))]
        for n in counts
    )
    return [torch.tensor(np.concatenate(each, -1)).float() for each in parts]


def test_rotated_boxes_give_the_results_that_upstream_records(engine):
    areas = run("NPURotatedOverlaps", engine, *recorded_boxes(30, (1, 3), (1, 2)))
    torch.testing.assert_close(areas, torch.tensor([[[0, 10.289731], [0, 0], [0, 0]]]), rtol=5e-5, atol=0)
    expected = torch.zeros(4, 2, 3)
    expected[0, 0, 1], expected[2, 1, 0], expected[2, 1, 1] = 0.00045966, 0.00600622, 0.10504241
    actual = run("NPURotatedIou", engine, *recorded_boxes(20, (4, 2), (4, 3)))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    assert_equal(actual == 0, expected == 0)


def qhull_area(*boxes):
    sides = []
    for x, y, width, height, degrees in boxes:
        for quarter, size in enumerate([width, height] * 2):
            normal = np.exp(1j * np.radians(degrees + 90 * quarter))
            sides.append([normal.real, normal.imag, -normal.real * x - normal.imag * y - size / 2])
    sides = np.array(sides)
    *inside, radius = linprog([0, 0, -1], np.c_[sides[:, :2], np.ones(8)], -sides[:, 2], bounds=(None, None)).x
    return ConvexHull(HalfspaceIntersection(sides, np.array(inside)).intersections).volume if radius > 1e-6 else 0


@pytest.mark.parametrize("trans", [0, 1])
def test_rotated_overlaps_agree_with_qhull_also_where_edges_coincide(trans, engine):
    aligned = torch.tensor([[4, 4, 4, 2, 0], [4, 4, 2, 4, 90], [5, 4, 2, 2, 180], [8, 4, 4, 2, 0], [4, 4, 1, 1, 45]])
    boxes = torch.cat([aligned, torch.cat([centres(A), sizes(A), randn(9, 1) * 120], 1)[:6]])
    areas = torch.tensor([[[qhull_area(a, b) for b in boxes.tolist()] for a in boxes.tolist()]])
    own = boxes[:, 2] * boxes[:, 3]
    if trans:
        boxes = torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2, boxes[:, 4:]], 1)
    assert_near(run("NPURotatedOverlaps", engine, boxes[None], boxes[None], trans=trans), areas, scale=16)
    assert_near(
        run("NPURotatedIou", engine, boxes[None], boxes[None], trans=trans), areas / (own + own[:, None] - areas)
    )


MEANS, STDS = torch.tensor([0.5, -0.25, 0.125, 0]), torch.tensor([0.5, 0.25, 2, 4])
STATISTICS = {f"{kind}{i}": x[i].item() for kind, x in (("means", MEANS), ("stds", STDS)) for i in range(4)}
DELTAS = (
    torch.cat([(centres(B) - centres(A)) / (sizes(A) + 1), ((sizes(B) + 1) / (sizes(A) + 1)).log()], 1) - MEANS
) / STDS


def test_bounding_boxes_encode_and_decode_to_the_image(engine):
    assert_near(run("NPUBoundingBoxEncode", engine, A, B, **STATISTICS), DELTAS)
    deltas, expected = DELTAS.clone(), (B - 3).clamp(torch.zeros(4), torch.tensor([8.0, 5, 8, 5]))
    deltas[0, 0], expected[0, ::2] = torch.nan, 0
    boxes = run("NPUBoundingBoxDecode", engine, A - 3, deltas, max_shapes=[6, 9], wh_ratio_clip=0.016, **STATISTICS)
    assert_near(boxes, expected, scale=16)


def test_decoding_limits_growth_and_gives_what_upstream_records():
    def decode(rois, deltas, *limits):
        return npu.npu_bounding_box_decode(torch.tensor(rois), torch.tensor(deltas), 0, 0, 0, 0, 1, 1, 1, 1, *limits)

    boxes = decode([[1.0, 2, 3, 4], [3, 4, 5, 6]], [[5.0, 6, 7, 8], [7, 8, 9, 6]], (10, 10), 0.1)
    assert_near(boxes, torch.tensor([[2.5, 6.5, 9, 9], [9, 9, 9, 9]]), scale=16)
    boxes = decode([[50.0, 50, 53, 53]], [[0.0, 0, 5, -5]], (99, 99), 0.5)
    assert_near(boxes, torch.tensor([[48.0, 51, 55, 52]]), scale=64)


def test_yolo_encoding_gives_the_results_that_upstream_records(engine):
    generator = torch.Generator().manual_seed(1234)
    anchors, truth = (torch.rand(2, 4, generator=generator) for _ in range(2))
    expected = [[0.7921727, 0.5314963, -0.74224466, -13.815511], [0.7360072, 0.58343244, 4.3334002, -0.51378196]]
    actual = run("NPUYoloBoxesEncode", engine, anchors, truth, torch.tensor([2, 2]).int())
    torch.testing.assert_close(actual, torch.tensor(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("performance_mode", [0, 1])
def test_yolo_encoding_keeps_a_centre_inside_its_cell(performance_mode, engine):
    stride = torch.arange(1, 10).int()
    shifts = ((centres(B) - centres(A)) / stride[:, None] + 0.5).clamp(1e-6, 1 - 1e-6)
    actual = run("NPUYoloBoxesEncode", engine, A, B, stride, performance_mode=performance_mode)
    assert_near(actual, torch.cat([shifts, (sizes(B) / sizes(A)).log()], 1))
    assert actual[:, :2].min() == 1e-6


def column(*numbers):
    return torch.tensor(numbers)[None, :, None]


def test_rotated_coding_gives_the_results_that_upstream_records(engine):
    anchors, truth = (
        column(44.2877, 9.1412, 88.7575, 25.8879, 64.8047),
        column(39.1763, 0.9838, 78.1028, 29.5997, 51.5907),
    )
    deltas = run("NPURotatedBoxEncode", engine, anchors, truth, torch.ones(5))
    torch.testing.assert_close(deltas, column(-0.1773, -0.1327, -0.1331, 0.5358, -0.8643), rtol=0, atol=1e-4)
    assert_near(run("NPURotatedBoxDecode", engine, anchors, deltas, torch.ones(5)), truth, scale=16)
    anchors, deltas = (
        column(32.1855, 41.9922, 64.1435, 62.5325, 34.607),
        column(1.8725, -1.8915, 0.2395, -0.4622, -34.6539),
    )
    boxes = run("NPURotatedBoxDecode", engine, anchors, deltas, torch.ones(5))
    torch.testing.assert_close(boxes, column(87.70366, 6.9412346, 128.31055, 19.879467, -88.313515), rtol=0, atol=2e-3)


@pytest.mark.parametrize("count", [0, 5])
def test_anchor_flags_mark_the_cell_of_each_centre(count, engine):
    boxes = torch.tensor([[0, 0, 9, 5], [50, 50, 90, 90], [-9, 4, 1, 5], [torch.inf, 2, 0, 2], [8, 0, 8, 0]])[:count]
    expected = torch.zeros(3, 4, 2, dtype=torch.uint8)
    expected[[1, 2, 2, 1, 0][:count], [1, 3, 0, 0, 2][:count]] = 1
    flags = run("NPUAnchorResponseFlags", engine, boxes, featmap_sizes=[3, 4], strides=[4, 2], num_base_anchors=2)
    assert_equal(flags, expected.flatten())


def assignment(num_gts, min_pos_iou, assign_all):
    overlaps, flags = (rand(4, 30) * 8).floor() / 8, rand(30, seed=1) < 0.7
    (best, owner), (gt_best, gt_owner) = overlaps.max(0), overlaps.max(1)
    expected = torch.where(flags & (best > 0.75), owner + 1.0, -1)
    for i in range(4)[:num_gts]:
        is_best = overlaps[i] == gt_best[i] if assign_all else torch.arange(30) == gt_owner[i]
        expected[is_best & flags & (gt_best[i] > min_pos_iou)] = i + 1
    return (-torch.ones(30), overlaps, flags.byte(), best, owner.int(), gt_best, gt_owner.int()), expected


@pytest.mark.parametrize(("num_gts", "least", "assign_all"), [(128, 1.0, 1), (4, 0.0, 1), (4, 0.0, 0), (2, 0.0, 1)])
def test_grid_assignment_takes_good_overlaps_and_then_each_true_boxs_best(num_gts, least, assign_all, engine):
    inputs, expected = assignment(num_gts, least, assign_all)
    options = {"num_gts": num_gts, "pos_iou_thr": 0.75, "min_pos_iou": least, "gt_max_assign_all": assign_all}
    assert_equal(run("NPUGridAssignPositive", engine, *inputs, **options), expected)


ROTATED = torch.cat([A, rand(9, 1) * 80], 1)[None]


def test_each_function_passes_its_arguments_on():
    for function, op_type, inputs, options in [
        (npu.npu_iou, "NPUIou", (A, B), {"mode": 1}),
        (npu.npu_ptiou, "NPUIou", (A, B), {"mode": 1}),
        (npu.npu_giou, "NPUGiou", (A.T, B.T), {"trans": True}),
        (npu.npu_diou, "NPUDiou", (A.T, B.T), {"is_cross": True}),
        (npu.npu_ciou, "NPUCiou", (A.T, B.T), {}),
        (npu.npu_rotated_overlaps, "NPURotatedOverlaps", (ROTATED, ROTATED), {"trans": True}),
        (npu.npu_rotated_iou, "NPURotatedIou", (ROTATED, ROTATED), {}),
        (npu.npu_yolo_boxes_encode, "NPUYoloBoxesEncode", (A, B, torch.arange(1, 10).int()), {}),
        (npu.npu_rotated_box_encode, "NPURotatedBoxEncode", (ROTATED.mT, ROTATED.mT + 1, torch.ones(5)), {}),
        (npu.npu_rotated_box_decode, "NPURotatedBoxDecode", (ROTATED.mT, rand(1, 5, 9), torch.ones(5)), {}),
    ]:
        assert_near(function(*inputs, **options), run(op_type, "reference", *inputs, **options), scale=16)
    assert_near(npu.npu_bounding_box_encode(A, B, *MEANS.tolist(), *STDS.tolist()), DELTAS)
    assert_near(npu.npu_bounding_box_decode(A, DELTAS, *MEANS.tolist(), *STDS.tolist(), [99, 99], 0.016), B, scale=16)
    assert npu.npu_anchor_response_flags(np.float32([[4, 0, 4, 0]]), [1, 2], [4, 4], 2).tolist() == [0, 0, 1, 1]
    inputs, expected = assignment(4, 0, True)
    assert_equal(npu.npu_grid_assign_positive(*inputs, 4, 0.75, 0, True), expected)


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (lambda: npu.npu_iou(A, B, 2), ["mode must be 0 or 1"]),
        (lambda: npu.npu_iou(A, B.T), ["gtboxes must have the shape [N, 4]", "float32[4, 9]"]),
        (lambda: npu.npu_giou(A.T, B.T, is_cross=True), ["is_cross"]),
        (lambda: npu.npu_giou(A.T, B.T, mode=1), ["mode must be 0"]),
        (lambda: npu.npu_diou(A.T, B[:1].T), ["must have one shape"]),
        (lambda: npu.npu_ciou(A.T, B.T, mode=1), ["mode must be 0"]),
        (lambda: npu.npu_rotated_iou(ROTATED, ROTATED, mode=1), ["mode must be 0"]),
        (lambda: npu.npu_rotated_iou(ROTATED, ROTATED, is_cross=False), ["is_cross"]),
        (lambda: npu.npu_rotated_iou(ROTATED, ROTATED, e_threshold=0.1), ["e_threshold"]),
        (lambda: npu.npu_rotated_overlaps(ROTATED.mT, ROTATED), ["[B, N, 5]"]),
        (lambda: npu.npu_rotated_box_encode(ROTATED.mT, ROTATED.mT, torch.arange(5.0)), ["weight must be all ones"]),
        (lambda: npu.npu_rotated_box_decode(ROTATED.mT, ROTATED.mT, torch.arange(5.0)), ["weight must be all ones"]),
        (lambda: npu.npu_yolo_boxes_encode(A, B, torch.ones(3).int()), ["stride must have the shape [N]"]),
        (lambda: npu.npu_anchor_response_flags(A, [2, 2], [0, 1], 1), ["strides", "positive"]),
        (lambda: npu.npu_bounding_box_decode(A, B, *[1] * 8, [5], 0.016), ["max_shapes"]),
    ],
)
def test_what_upstream_leaves_undefined_is_refused(call, fragments):
    with refusal(nputwin.InvalidInput, *fragments):
        call()
