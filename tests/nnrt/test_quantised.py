import numpy as np
import pytest
import scipy.special
import torch.nn.functional as F

from nputwin import nnrt
from tests.nnrt.cases import in_nchw, in_torch, transposed
from tests.nnrt.support import INVALID, refused
from tests.support import assert_same_bits

random = np.random.default_rng(0)


def codes(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def quantised(real, scale, zero_point, dtype):
    """The header's formula, with C's `round`."""
    exact = np.float64(real) / scale + zero_point
    return np.clip(np.trunc(exact + np.copysign(0.5, exact)), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def test_upstreams_end_to_end_test(engine):
    graph = nnrt.Graph()
    a, b = (graph.input(np.int8, [3, 2, 2], 0.2) for _ in range(2))
    total = graph.add(graph.add(a, b, out=nnrt.Output(np.int8, scale=0.2)), b, out=nnrt.Output(np.int8, scale=0.4))
    (y,) = graph.finish(total).compile(engine).run([np.full((3, 2, 2), value, np.int8) for value in (4, 8)])
    assert_same_bits(y, np.full((3, 2, 2), 10, np.int8))


@pytest.mark.parametrize(
    ("call", "expected", "scale", "zero_point"),
    [
        (lambda graph, x, **out: graph.neg(x, **out), np.negative, 1 / 8, -3),  # every other code is a tie
        (lambda graph, x, **out: graph.mul(x, 3, activation=2, **out), lambda x: np.clip(3 * x, 0, 6), 1 / 16, 20),
        (lambda graph, x, **out: graph.sigmoid(x, **out), scipy.special.expit, 1 / 256, -128),
        (lambda graph, x, **out: graph.pad(x, [[1, 0]], **out), lambda x: np.pad(x, (1, 0)), 1 / 16, 7),
    ],
)
def test_an_operation_works_on_the_real_values_of_every_code(call, expected, scale, zero_point, engine):
    graph, x = nnrt.Graph(), np.arange(256).astype(np.uint8)
    y = call(graph, graph.input(np.uint8, [-1], 1 / 16, 100), out=nnrt.Output(np.int8, None, scale, zero_point))
    wanted = quantised(expected((x - 100.0) / 16), scale, zero_point, np.int8)
    assert_same_bits(graph.finish(y).compile(engine).run([x])[0], wanted)


def test_a_comparison_is_of_real_values_and_ignores_its_outputs_parameters(engine):
    graph, (a, b) = nnrt.Graph(), codes(np.int8, 2, 50)
    y = graph.less(
        graph.input(np.int8, [50], 0.5, 9), graph.input(np.int8, [50], 2), out=nnrt.Output(np.bool_, scale=3)
    )
    assert_same_bits(graph.finish(y).compile(engine).run([a, b])[0], (a - 9.0) / 2 < b * 2.0)


PRODUCTS = [
    ("conv2d", (2, 5, 5, 8), (4, 3, 3, 8), {"pad_mode": 0}, in_nchw(lambda *xs: F.conv2d(*xs, padding=1))),
    (
        "conv2d_transpose",
        (2, 3, 3, 8),
        (4, 3, 3, 8),
        {"strides": [2, 2]},
        in_nchw(lambda *xs: transposed(*xs, stride=2)),
    ),
    (
        "depthwise_conv2d_native",
        (2, 5, 5, 4),
        (4, 3, 3, 1),
        {"pad_mode": 0},
        in_nchw(lambda *xs: F.conv2d(*xs, padding=1, groups=4)),
    ),
    ("full_connection", (3, 40), (4, 40), {}, in_torch(F.linear)),
]


@pytest.mark.parametrize(
    ("method", "shape", "weight_shape", "parameters", "expected"), PRODUCTS, ids=[p[0] for p in PRODUCTS]
)
def test_a_product_with_weights_for_each_channel_is_exact(method, shape, weight_shape, parameters, expected, engine):
    """The scales are powers of two, so that float64 gives the one right answer."""
    x, weight, bias = codes(np.uint8, *shape), codes(np.int8, *weight_shape), np.int32([-9000, 5, 700, 12345])
    scales, zero_points, graph = 2.0 ** -np.arange(5, 9), np.array([0, 3, -128, 127]), nnrt.Graph()
    operands = graph.input(np.uint8, [-1, *shape[1:]], 0.25, 131), graph.constant(weight, scales, zero_points), bias
    y = getattr(graph, method)(*operands, **parameters, out=nnrt.Output(np.int8, scale=4, zero_point=-5))
    real = expected((x - 131.0) / 4, ((weight.T - zero_points) * scales).T, bias * scales / 4)
    assert_same_bits(graph.finish(y).compile(engine).run([x])[0], quantised(real, 4, -5, np.int8))


def test_a_sum_that_float32_cannot_hold_on_its_way_is_exact(engine):
    a, graph = random.integers(200, 256, (2, 6000), np.uint8), nnrt.Graph()
    b = random.integers(100, 128, (3, 6000), np.int8) * np.repeat(np.int8([1, -1]), 3000)
    y = graph.matmul(graph.input(np.uint8, a.shape, 1), graph.constant(b, [1, 2, 4]), transpose_b=True)
    exact = a.astype(np.int64) @ b.T * [1, 2, 4]
    assert_same_bits(graph.finish(y).compile(engine).run([a])[0], exact.astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_floats_may_meet_quantised_weights(dtype, engine):
    graph, x, weight = nnrt.Graph(), codes(np.int8, 3, 8).astype(dtype), codes(np.int8, 2, 8)
    y = graph.full_connection(graph.input(dtype, [3, 8]), graph.constant(weight, [0.5, 0.25], 1), [0.5, 2])
    wanted = x @ ((weight.T - 1.0) * [0.5, 0.25]) + [0.5, 2]
    assert_same_bits(graph.finish(y).compile(engine).run([x])[0], wanted.astype(dtype))


def test_quant_dtype_cast_goes_both_ways_along_its_axis(engine):
    graph, x = nnrt.Graph(), codes(np.int8, 2, 3, 3).astype(np.float32)
    scales, zero_points = np.array([[0.5], [2], [8]]), np.array([[0], [5], [-9]])
    stored = graph.quant_dtype_cast(
        graph.input(x.dtype, x.shape), axis=1, out=nnrt.Output(np.int8, None, scales, zero_points)
    )
    there, back = graph.finish(stored, graph.quant_dtype_cast(stored, axis=-2)).compile(engine).run([x])
    assert_same_bits(there, quantised(x, scales, zero_points, np.int8))
    assert_same_bits(back, ((there - zero_points) * scales).astype(np.float32))


def test_quant_dtype_cast_takes_the_parameters_of_a_float_input_as_the_header_has_it():
    graph = nnrt.Graph()
    y = graph.quant_dtype_cast(graph.input(np.float32, [2], 0.5, 3), out=nnrt.Output(np.int8))
    assert_same_bits(graph.finish(y).compile("reference").run([[1, -4]])[0], np.int8([5, -5]))


@pytest.mark.parametrize(
    ("call", "fragment"),
    [
        (lambda g: g.relu(g.input(np.int8, [2], 0)), "scale must be positive"),
        (lambda g: g.relu(g.input(np.int8, [2], np.nan)), "scale must be positive"),
        (lambda g: g.relu(g.input(np.int8, [2], 1, 128)), "zero point must fit int8"),
        (lambda g: g.relu(g.input(np.int8, [2], [1, 2])), "quantisation for each channel"),
        (lambda g: g.gelu(g.input(np.int8, [2], 1)), "x must be float16"),
        (lambda g: g.quant_dtype_cast(g.input(np.int8, [2], [1, 2, 3])), "one for each channel"),
        (lambda g: g.quant_dtype_cast(g.input(np.int8, [2])), "must have quantisation parameters"),
        (lambda g: g.quant_dtype_cast(g.input(np.float32, [2]), out=nnrt.Output(np.int8)), "the output must be"),
        (lambda g: g.full_connection(g.input(np.int8, [1, 1], 1), np.int8([[1]])), "weight must be float16"),
        (lambda g: g.full_connection(g.input(np.float32, [1, 1]), [[1]], np.int32([1])), "bias must be of floats"),
    ],
)
def test_quantisation_that_has_no_meaning_is_refused(call, fragment):
    with refused(INVALID, fragment):
        call(nnrt.Graph())
