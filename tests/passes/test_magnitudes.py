import ml_dtypes
import numpy as np
import pytest

from nputwin.ops import functions as fn
from nputwin.ops.tensor import widen
from tests.support import Lowering, assert_same_bits, special_values


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_greatest_magnitude_keeps_nan_infinity_and_an_empty_row(dtype):
    greatest, specials = Lowering(lambda x: fn.reduce_max(abs(widen(x)), -1)), special_values(np.float16).astype(dtype)
    for length in (0, 1, 15, 32, 49):
        x = np.random.default_rng(length).choice(specials, (len(specials), length))
        x[::2] = -specials[::2, None]
        with np.errstate(invalid="ignore"):
            assert_same_bits(greatest(x), abs(x.astype(np.float32)).max(-1, initial=-np.inf))
