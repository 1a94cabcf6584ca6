import ml_dtypes
import numpy as np
import pytest

from nputwin.lang import functions as fn
from nputwin.lang.tensor import widen
from tests.support import Lowering, assert_same_bits, special_values


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_greatest_magnitude_keeps_nan_infinity_and_an_empty_row(dtype):
    greatest, specials = Lowering(lambda x: fn.reduce_max(abs(widen(x)), -1)), special_values(np.float16).astype(dtype)
    for length in (0, 1, 15, 32, 49):
        x = np.random.default_rng(length).choice(specials, (len(specials), length))
        x[::2] = -specials[::2, None]
        with np.errstate(invalid="ignore"):
            assert_same_bits(greatest(x), abs(x.astype(np.float32)).max(-1, initial=-np.inf))


def test_the_extremes_of_a_whole_tensor_are_found_wherever_they_lie():
    extremes = Lowering(lambda x: (fn.reduce_min(x), fn.reduce_max(x)), threads=3, outputs=2)
    for shape in [(1, 1, 1), (3, 0, 5), (2, 5, 0), (7, 33, 1001)]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert [y.item() for y in extremes(x)] == [x.min(initial=np.inf), x.max(initial=-np.inf)]
    x[5, 20, 1000] = np.nan
    assert np.isnan(extremes(x)).all()
