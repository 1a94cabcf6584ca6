import numpy as np
import pytest

import nputwin
from nputwin import sip
from nputwin.kernels.dot import BLOCK
from nputwin.ops.tensor import emit
from tests.support import Lowering, refusal


def test_sdot_gives_the_manuals_value():
    result = sip.sdot(np.float32([1, 2]), np.float32([1, 2]))
    assert type(result) is np.float32 and result == 5


@pytest.mark.parametrize("length", [1, 31, 32, 33, BLOCK - 1, BLOCK, BLOCK + 1, 16 * BLOCK + 1, 1_000_003])
def test_sdot_counts_every_element_once(length):
    x, y = np.random.default_rng(length).integers(-3, 4, (2, 2 * length)).astype(np.float32)
    assert sip.sdot(x[:length], y[::-2]) == np.dot(x[:length].astype(np.float64), y[::-2])


def test_sdot_is_chosen_by_its_kernel_and_refused_with_a_reason():
    dot, x = Lowering(lambda x, y: emit("dot", x, y)), np.ones(8, np.float32)
    assert set(dot.kernels(x, x)) == {"dot"}
    with refusal(nputwin.Unsupported, "dot kernel refuses", "float32", "float64"):
        dot(x.astype(np.float64), x.astype(np.float64))


@pytest.mark.parametrize(
    ("x", "y", "code", "fragment"),
    [
        (np.ones(3), np.ones(3, "f4"), 100026, "float64"),
        (np.ones(3, "f4"), np.ones(4, "f4"), 100021, "[3] and [4]"),
        (np.ones((1, 3), "f4"), np.ones((1, 3), "f4"), 100021, "vectors"),
        (np.ones(0, "f4"), np.ones(0, "f4"), 100000, "empty"),
    ],
)
def test_sdot_refuses_with_upstreams_codes(x, y, code, fragment):
    with refusal(sip.SipError, fragment) as caught:
        sip.sdot(x, y)
    assert caught.value.code == code and isinstance(caught.value, nputwin.InvalidInput)
