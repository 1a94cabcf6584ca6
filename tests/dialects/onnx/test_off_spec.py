"""Files that the standard forbids or has dropped, but that exporters write and ONNX Runtime runs."""

import itertools
import tracemalloc

import numpy as np
import pytest

import nputwin
from tests.dialects.against_onnx_runtime import assert_agrees, model_of, noise, run
from tests.dialects.onnx.peer import peer_session
from tests.support import refusal

IMAGE = noise(2, 3, 5, 6)
TWICE = np.float32([1, 1, 2, 2])
OLD = {"opset": 8}
CASES = [
    ("ImageScaler", [IMAGE], {**OLD, "scale": 0.5, "bias": [1.0, -2.0, 3.0]}),
    ("Affine", [IMAGE], {**OLD, "alpha": 2.0, "beta": -1.0}),
    ("Affine", [IMAGE], OLD),
    ("Scale", [IMAGE], {**OLD, "scale": 3.0}),
    ("ScaledTanh", [IMAGE], {**OLD, "alpha": 2.0, "beta": 0.3}),
    ("ParametricSoftplus", [40 * IMAGE], {**OLD, "alpha": 2.0, "beta": 1.5}),
    ("ThresholdedRelu", [IMAGE], {**OLD, "alpha": 0.5}),
    ("MeanVarianceNormalization", [IMAGE], OLD),
    ("MeanVarianceNormalization", [IMAGE], {**OLD, "across_channels": 1}),
    ("MeanVarianceNormalization", [IMAGE], {**OLD, "normalize_variance": 0}),
    ("Crop", [IMAGE], {**OLD, "border": [1, 0, 2, 1]}),
    ("Crop", [IMAGE], {**OLD, "border": [1, 2, 0, 0], "scale": [2, 4]}),
    ("DynamicSlice", [IMAGE, np.int64([1, -3]), np.int64([3, 99]), np.int64([3, 2])], OLD),
    ("MemcpyToHost", [IMAGE], {}),
    ("Upsample", [IMAGE], {**OLD, "mode": "cubic", "scales": [1.0, 1.0, 2.0, 2.0]}),
    ("Resize", [IMAGE, None, TWICE],
     {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}),
    ("Resize", [IMAGE, None, TWICE], {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "mode": "linear"}),
    ("Resize", [IMAGE, None, np.float32([1, 1, 1.3, 1.6])],
     {"opset": 13, "coordinate_transformation_mode": "half_pixel_symmetric", "mode": "linear"}),
    ("Resize", [IMAGE, None, TWICE], {"mode": "linear", "nearest_mode": ""}),
    ("Conv", [IMAGE, noise(2, 3, 3, 3)], {"auto_pad": "", "pads": [1, 0, 1, 2]}),
    ("MaxPool", [IMAGE], {"auto_pad": "", "kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxPool", [IMAGE], {"auto_pad": "SAME_UPPER", "kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    ("AveragePool", [IMAGE], {"auto_pad": "VALID", "kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
]  # fmt: skip
POOLS = [
    ("MaxPool", {"outputs": 2}),
    ("LpPool", {}),
    *(("AveragePool", {"opset": v, "count_include_pad": n}) for v, n in itertools.product((12, 19), (0, 1))),
]


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_results_are_those_of_onnx_runtime(op_type, inputs, options):
    assert_agrees(op_type, inputs, "reference", **options)


@pytest.mark.parametrize(
    ("op_type", "options", "message"),
    [
        ("ImageScaler", {"bias": [1.0]}, "an entry for each channel"),
        ("Crop", {"border": [4, 0, 3, 0]}, "inside x"),
        ("Crop", {"border": [1, 1]}, "four entries"),
        ("MaxPool", {"kernel_shape": [7, 2], "strides": [2, 2]}, "the kernel must fit"),
    ],
)
def test_what_has_no_meaning_is_refused(op_type, options, message):
    with refusal(nputwin.Error, op_type, message):
        run(op_type, [IMAGE], "reference", opset=8, **options)


@pytest.mark.parametrize(("op_type", "options"), POOLS)
def test_a_window_may_overhang_by_less_than_a_stride(op_type, options, engine):
    """One session takes inputs on both sides of the kernel's height."""
    model, _ = model_of(op_type, [IMAGE], kernel_shape=[5, 2], strides=[3, 2], pads=[1, 0, 0, 0], **options)
    ours, theirs = nputwin.InferenceSession(model, engine=engine), peer_session(model)
    for height in (8, 2, 3, 4):
        feed = {"x0": noise(1, 2, height, 6)}
        for actual, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(("op_type", "options"), POOLS)
@pytest.mark.parametrize(
    "window",
    [
        {"strides": [41, 41], "ceil_mode": 1},
        {"strides": [1, 2], "pads": [20, 20, 20, 20]},
        {"strides": [7, 30], "pads": [38, 3, 12, 37]},
    ],
)
def test_a_kernel_may_be_far_larger_than_its_input(op_type, options, window):
    assert_agrees(op_type, [IMAGE], "reference", kernel_shape=[41, 41], **window, **options)


def test_a_dilated_kernel_may_be_far_larger_than_its_input():
    window = {"kernel_shape": [21, 20], "dilations": [2, 1], "strides": [1, 3], "pads": [19, 17, 19, 9]}
    assert_agrees("MaxPool", [IMAGE], "reference", outputs=2, **window)


def test_the_memory_of_a_pooling_follows_its_input(engine):
    """transformers' EfficientNet pools a 7x7 map so. Padded out to the kernel, this input would take 210 MB."""
    x, window = noise(1, 32, 7, 7), {"kernel_shape": [1280, 1280], "strides": [1280, 1280], "ceil_mode": 1}
    tracemalloc.start()
    try:
        (y,) = run("AveragePool", [x], engine, count_include_pad=1, opset=19, **window)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(y, x.mean((2, 3), keepdims=True), atol=1e-6)
    assert peak < 100e6
