"""Dequantised products run on integers, unless the run is strict or the scales forbid it."""

import numpy as np
import pytest
import torch

import nputwin
from tests.support import assert_same_bits, parse

random = np.random.default_rng(0)
X, W = random.integers(0, 256, (1, 40, 9, 9), np.uint8), random.integers(-128, 128, (24, 40, 3, 3), np.int8)
STEP, ZERO = np.float32(0.013), np.uint8(131)


def session_of(scales, axis, **options):
    text = f"""(uint8[n, 40, 9, 9] x) => (y) {{
        a = DequantizeLinear(x, step, zero)  b = DequantizeLinear<axis = {axis}>(w, scales)
        y = Conv<pads = [1, 1, 1, 1]>(a, b) }}"""
    return nputwin.InferenceSession(parse(text, step=STEP, zero=ZERO, w=W, scales=scales), **options)


def convolved(x, w):
    return torch.nn.functional.conv2d(*(torch.from_numpy(np.float64(array)) for array in (x, w)), padding=1).numpy()


def test_the_sum_is_exact_and_scaled_once():
    scales = random.uniform(0.01, 0.02, 24).astype(np.float32)
    expected = convolved(X.astype(int) - 131, W).astype(np.float32) * (STEP * scales)[:, None, None]
    assert_same_bits(session_of(scales, 0).run(None, {"x": X})[0], expected)


@pytest.mark.parametrize(("axis", "strict"), [(0, True), (1, False)])
def test_otherwise_the_operands_are_rounded_as_the_model_says(axis, strict):
    scales = random.uniform(0.01, 0.02, W.shape[axis]).astype(np.float32)
    a, b = (X - np.float32(131)) * STEP, W * scales.reshape(-1, *[1] * (3 - axis))
    plain = parse("(float[n, 40, 9, 9] a) => (y) { y = Conv<pads = [1, 1, 1, 1]>(a, b) }", b=b)
    (y,) = session_of(scales, axis, strict=strict).run(None, {"x": X})
    assert_same_bits(y, nputwin.InferenceSession(plain).run(None, {"a": a})[0])
    np.testing.assert_allclose(y, convolved(a, b), atol=360 * 2**-23 * abs(y).max())


def test_full_range_products_do_not_saturate_or_lose_an_odd_last_term():
    model = parse("(uint8[n, 1027] a) => (y) { y = MatMulInteger(a, b) }", b=np.full((1027, 19), -128, np.int8))
    assert (
        nputwin.InferenceSession(model).run(None, {"a": np.full((7, 1027), 255, np.uint8)})[0] == -128 * 255 * 1027
    ).all()
