"""The vector functions against NumPy and SciPy in float64."""

import numpy as np
import pytest
import scipy.special

from nputwin.jit.maths import IN_FLOAT64, ULP_BOUNDS
from nputwin.lang.tensor import apply
from tests.support import Lowering, assert_same_bits, special_values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_within_ulps(actual, exact, bound, inputs):
    rounded = exact.astype(actual.dtype)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    assert_same_bits(actual[is_special], rounded[is_special])
    spacing = np.spacing(np.minimum(abs(rounded), np.nextafter(np.finfo(actual.dtype).max, 0)))
    errors = np.where(is_special, 0, abs(actual - exact) / spacing)
    worst = np.argmax(np.nan_to_num(errors, nan=np.inf))
    assert errors[worst] <= bound, f"{errors[worst]} ulps at {[x[worst] for x in inputs]}"


@pytest.mark.parametrize("name", sorted(ULP_BOUNDS.keys() - {"power"}))
def test_float32_functions_keep_their_bounds_over_all_magnitudes(name):
    spread = np.arange(0, 1 << 32, 1021, dtype=np.uint64).astype(np.uint32).view(np.float32)
    near_poles = (np.arange(1, 20_000) * (np.pi / 2)).astype(np.float32)
    x = np.concatenate([spread, near_poles, special_values(np.float32)])
    exact = (scipy.special.erf if name == "erf" else getattr(np, name))(x.astype(np.float64))
    assert_within_ulps(Lowering(lambda x: apply(name, x))(x), exact, ULP_BOUNDS[name], [x])


def test_power_keeps_its_bound_and_the_special_cases_of_c():
    random, specials = np.random.default_rng(0), special_values(np.float32)
    x = np.concatenate([np.repeat(specials, specials.size), random.lognormal(0, 4, 100_000)]).astype(np.float32)
    y = np.concatenate([np.tile(specials, specials.size), random.normal(0, 8, 100_000)]).astype(np.float32)
    exact = np.power(x.astype(np.float64), y.astype(np.float64))
    assert_within_ulps(Lowering(lambda x, y: apply("power", x, y))(x, y), exact, ULP_BOUNDS["power"], [x, y])


@pytest.mark.parametrize("name", IN_FLOAT64)
def test_float64_functions_are_within_two_ulps_of_numpy(name):
    random = np.random.default_rng(0)
    everywhere = random.integers(0, 1 << 64, 100_000, np.uint64).view(np.float64)
    x = np.concatenate([everywhere, random.uniform(-750, 715, 100_000), random.uniform(0, 2, 100_000)])
    x = np.concatenate([x, special_values(np.float64)])
    assert_within_ulps(Lowering(lambda x: apply(name, x))(x), getattr(np, name)(x), 2, [x])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_against_one_number_order_the_zeros_and_keep_nan(dtype):
    extremes, x = (
        Lowering(lambda x, y: (apply("maximum", x, y), apply("minimum", x, y)), outputs=2),
        special_values(dtype),
    )
    for y in x:
        is_tie, is_negative = (x == 0) & (y == 0), (np.signbit(x), np.signbit(y))
        greatest = np.where(is_tie, np.where(np.logical_and(*is_negative), -0.0, 0.0), np.maximum(x, y))
        least = np.where(is_tie, np.where(np.logical_or(*is_negative), -0.0, 0.0), np.minimum(x, y))
        for actual, expected in zip(extremes(x, np.array(y)), (greatest, least), strict=True):
            assert_same_bits(actual, expected.astype(dtype))
