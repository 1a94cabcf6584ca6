import ml_dtypes
import numpy as np
import pytest
import scipy.special

from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.tensor import cast, round_to, widen
from nputwin.library import activations
from tests.support import Lowering, assert_same_bits

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_table_gives_the_bits_that_computing_gives_for_every_code(dtype):
    x, narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype)[::-1], dtypes.as_dtype(dtype)
    gelu = Lowering(lambda x: round_to(activations.gelu(widen(x)), narrow))
    assert_same_bits(gelu(x), Lowering(lambda x: cast(activations.gelu(x), narrow))(x.astype(np.float32)))


def test_functions_that_differ_in_a_number_or_mix_two_tensors_keep_their_own_values():
    def several(x, y):
        inner = fn.erf(widen(x) * 0.5)
        return inner, fn.erf(widen(x) * 0.25), fn.tanh(inner) + widen(y), fn.erf(widen(x) + widen(y))

    x, y = np.random.default_rng(0).standard_normal((2, 3, 37)).astype(np.float16)
    a, b, erf = x.astype(np.float64), y.astype(np.float64), scipy.special.erf
    expected = erf(a / 2), erf(a / 4), np.tanh(erf(a / 2)) + b, erf(a + b)
    np.testing.assert_allclose(Lowering(several, outputs=4)(x, y), expected, rtol=0, atol=1e-6)
