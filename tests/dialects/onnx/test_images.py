"""Convolution, pooling and normalisation, where ONNX's node tests do not reach."""

import numpy as np
import pytest
import torch

import nputwin
from tests.dialects.against_onnx_runtime import assert_agrees, model_of, noise, run
from tests.models.catalogue import onnx_runtime
from tests.support import refusal

IMAGE = noise(2, 6, 9, 8)
CHANNELS = [noise(6, seed=seed) for seed in range(3)]
CASES = [
    ("Conv", [noise(2, 4, 11), noise(6, 2, 3), noise(6)], {"group": 2, "dilations": [2], "pads": [3, 0]}),
    ("Conv", [IMAGE, noise(12, 1, 3, 2), noise(12)], {"group": 6, "strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    ("Conv", [IMAGE, noise(3, 6, 1, 1)], {"strides": [3, 3], "auto_pad": "SAME_UPPER"}),
    ("Conv", [noise(1, 2, 5, 4, 6), noise(3, 2, 2, 3, 2)], {"strides": [2, 1, 3], "pads": [0, 1, 1, 1, 0, 2]}),
    ("Conv", [IMAGE[:0], noise(3, 6, 2, 2)], {"auto_pad": "VALID"}),
    ("ConvTranspose", [IMAGE, noise(6, 2, 3, 2), noise(4)], {"group": 2, "strides": [2, 3], "pads": [3, 0, 1, 2]}),
    ("ConvTranspose", [IMAGE, noise(6, 1, 3, 3)], {"group": 6, "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", [noise(1, 2, 7), noise(2, 3, 3)], {"strides": [3], "dilations": [2], "output_padding": [2]}),
    ("ConvTranspose", [noise(1, 2, 7), noise(2, 3, 4)], {"strides": [2], "output_shape": [13]}),
    ("MaxPool", [IMAGE],
     {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 1], "ceil_mode": 1, "outputs": 2}),
    ("MaxPool", [np.rint(noise(2, 2, 4, 5, 3))], {"kernel_shape": [2, 3, 2], "storage_order": 1, "outputs": 2}),
    ("MaxPool", [noise(1, 3, 9, dtype=np.int8)], {"kernel_shape": [2], "pads": [1, 1], "dilations": [2]}),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "p": 3, "ceil_mode": 1}),
    ("GlobalLpPool", [IMAGE], {"p": 1}),
    ("MaxRoiPool", [IMAGE, np.float32([[1, 1, 3, 12, 15], [0, -5, 2.9, 40, 7], [0, 30, 30, 31, 31], [1, 9, 9, 2, 2]])],
     {"pooled_shape": [3, 2], "spatial_scale": 0.5}),
    ("BatchNormalization", [noise(5, 6), *CHANNELS, abs(noise(6))], {"opset": 9, "epsilon": 0.1}),
    ("BatchNormalization", [noise(2, 3, 4), *abs(noise(4, 3, 4))], {"opset": 7, "spatial": 0}),
    ("InstanceNormalization", [noise(2, 6, 33), *CHANNELS[:2]], {}),
    ("LRN", [IMAGE], {"size": 5, "alpha": 0.5}),
    ("LayerNormalization", [IMAGE, noise(8), noise(8, seed=1)], {"opset": 12, "outputs": 3}),
    ("SimplifiedLayerNormalization", [IMAGE, noise(9, 8)], {"opset": 14, "axis": 2, "outputs": 2}),
    ("DeformConv", [IMAGE, noise(4, 3, 2, 3), 2 * noise(2, 36, 5, 4), noise(4), noise(2, 18, 5, 4)],
     {"opset": 19, "group": 2, "offset_group": 3, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_results_are_those_of_onnx_runtime(op_type, inputs, options, engine):
    assert_agrees(op_type, inputs, engine, **options)


@pytest.mark.parametrize("count_include_pad", [False, True])
def test_an_average_never_counts_what_ceil_mode_adds(count_include_pad, engine):
    options = {"ceil_mode": True, "count_include_pad": count_include_pad}
    (y,) = run("AveragePool", [IMAGE], engine, kernel_shape=[4, 3], strides=[3, 2], pads=[1] * 4, **options)
    expected = torch.nn.functional.avg_pool2d(torch.from_numpy(IMAGE), (4, 3), (3, 2), 1, **options)
    np.testing.assert_allclose(y, expected.numpy(), atol=1e-6, strict=True)


def test_a_transposed_convolution_padded_same_multiplies_the_length_even_if_its_kernel_is_narrow(engine):
    (y,) = run(
        "ConvTranspose", [np.float32([[[1, 2]]]), np.float32([[[3]]])], engine, strides=[2], auto_pad="SAME_UPPER"
    )
    assert y.tolist() == [[[3, 0, 6, 0]]]


def test_lrn_of_an_even_size_reaches_further_forwards(engine):
    (y,) = run("LRN", [IMAGE], engine, size=4, alpha=0.3, beta=0.6)
    backwards = torch.nn.functional.local_response_norm(torch.from_numpy(IMAGE).flip(1), 4, 0.3, 0.6)
    np.testing.assert_allclose(y, backwards.flip(1).numpy(), atol=1e-6, strict=True)


def test_group_normalization_has_a_scale_for_each_group_before_opset_21(engine):
    scale, bias = noise(2, 3)
    (y,) = run("GroupNormalization", [IMAGE, scale, bias], engine, num_groups=3, opset=18)
    expected = torch.group_norm(torch.from_numpy(IMAGE), 3, *(torch.from_numpy(p.repeat(2)) for p in (scale, bias)))
    np.testing.assert_allclose(y, expected.numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("options", [{"auto_pad": "SAME_UPPER"}, {"ceil_mode": 1, "pads": [1, 1]}])
def test_one_session_pads_each_length_as_it_needs(options):
    model, _ = model_of("AveragePool", [noise(1, 2, 5)], kernel_shape=[3], strides=[3], **options)
    ours, theirs = nputwin.InferenceSession(model), onnx_runtime(model.SerializeToString())
    for length in range(1, 10):
        feed = {"x0": noise(1, 2, length)}
        np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "fragments"),
    [
        ("Conv", [IMAGE, noise(4, 5, 3, 3)], {}, ["channels", "[2, 6, 9, 8]", "[4, 5, 3, 3]"]),
        ("Conv", [IMAGE, noise(4, 6, 3, 3)], {"strides": [0, 1]}, ["strides", "[0, 1]"]),
        ("Conv", [IMAGE, noise(4, 6, 3, 3)], {"kernel_shape": [2, 2]}, ["kernel_shape", "[2, 2]"]),
        ("Conv", [IMAGE, noise(4, 6, 3, 3), noise(1)], {}, ["bias", "[1]"]),
        ("Conv", [IMAGE, noise(4, 6, 10, 3)], {}, ["kernel must fit", "[10, 3]"]),
        ("MaxPool", [IMAGE], {"kernel_shape": [2]}, ["kernel_shape", "2 entries"]),
        ("MaxPool", [IMAGE], {"kernel_shape": [2, 2], "auto_pad": "SAME"}, ["auto_pad", "'SAME'"]),
        ("MaxUnpool", [noise(1, 1, 1), np.int64([[[2]]])], {"kernel_shape": [2]}, ["index 2"]),
        ("MaxRoiPool", [IMAGE, np.float32([[2, 0, 0, 1, 1]])], {"pooled_shape": [1, 1]}, ["batch index"]),
        ("BatchNormalization", [IMAGE, *CHANNELS, noise(5)], {}, ["var", "[5]"]),
        ("BatchNormalization", [IMAGE, *CHANNELS, noise(6)], {"opset": 9, "outputs": 5}, ["training"]),
    ],
)
def test_a_broken_rule_is_named_with_its_values(op_type, inputs, options, fragments):
    with refusal(nputwin.Error, "'n'", *fragments):
        run(op_type, inputs, **options)
