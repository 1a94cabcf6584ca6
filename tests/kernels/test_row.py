import numpy as np
import pytest
import scipy.special

from nputwin.lang import functions as fn
from nputwin.library import activations, norms
from tests.support import Lowering, assert_same_bits

LENGTHS = [0, 1, 2, 15, 16, 17, 31, 32, 33, 255, 256, 257, 4095, 4096, 4097]
EPSILON = 2.0**-23


@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_reductions_are_exact_on_integers_at_every_length(axes, dtype):
    names = {"add": np.sum, "maximum": np.max, "minimum": np.min, "multiply": np.prod}
    reduce = Lowering(lambda x, signs: [fn.reduce(c, signs if c == "multiply" else x, axes) for c in names], outputs=4)
    least, greatest = (-np.inf, np.inf) if dtype == np.float32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    options = [{"dtype": dtype}, {"initial": least}, {"initial": greatest}, {"dtype": dtype}]
    for length in LENGTHS:
        shape = [length if axis == axes[-1] else extent for axis, extent in enumerate((3, 5, 19))]
        x = np.random.default_rng(length).integers(1, 100, shape).astype(dtype)
        signs = (x % 2 * 2 - 1).astype(dtype)
        for actual, function, option in zip(reduce(x, signs), names.values(), options, strict=True):
            assert_same_bits(actual, function(signs if function is np.prod else x, axes, **option))


@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_a_maximum_wherever_it_lies(axis):
    x = np.where(np.eye(37, 40), np.nan, np.arange(40)).astype(np.float32)
    x[0, 1] = np.inf
    extremes = Lowering(lambda x: [fn.reduce_max(x, axis), fn.arg_extreme("minimum", x, axis)], outputs=2)
    for actual, expected in zip(extremes(x), [x.max(axis), x.argmin(axis)], strict=True):
        assert_same_bits(actual, expected)


def test_a_long_sum_keeps_its_last_terms():
    x = np.full(1 << 24, 0.1, np.float32)
    assert Lowering(fn.reduce_sum)(x) == pytest.approx(x.sum(dtype=np.float64), rel=(256 + 4096) * EPSILON / 2)


@pytest.mark.parametrize("axes", [(2,), (1,), (1, 2)])
def test_softmax_matches_scipy(axes):
    softmax = Lowering(lambda x: activations.softmax(x, axes))
    for length in LENGTHS[1:]:
        x = np.random.default_rng(length).standard_normal((2, 7, length), np.float32) * 5
        # A score is rounded when the maximum is taken off, which moves its exponential by |difference| half-ulps.
        np.testing.assert_allclose(softmax(x), scipy.special.softmax(x.astype(np.float64), axes), rtol=64 * EPSILON)


def test_a_residual_sum_and_its_norm_are_one_step_with_three_results():
    def add_and_norm(x, y):
        total = x + y
        normed, _, rstd = norms.standardise(total, -1, 1e-5)
        return total, rstd, normed

    x, y = np.random.default_rng(0).standard_normal((2, 9, 100), np.float32)
    fused, total = Lowering(add_and_norm, outputs=3), (x + y).astype(np.float64)
    rstd = (total.var(-1, keepdims=True) + 1e-5) ** -0.5
    for actual, expected in zip(
        fused(x, y), [total, rstd, (total - total.mean(-1, keepdims=True)) * rstd], strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=8 * EPSILON, atol=8 * EPSILON)
    assert fused.kernels(x, y) == ["row"]
