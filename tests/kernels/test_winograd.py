"""Winograd's convolution against PyTorch in float64."""

import numpy as np
import pytest
import torch

import nputwin
from nputwin.formats import dtypes
from nputwin.lang.tensor import cast, constant
from nputwin.library import conv
from tests.support import Lowering, assert_same_bits, one_node

pytestmark = pytest.mark.cpu_only

IMAGES = [(1, 1, 1), (1, 2, 3), (2, 4, 5), (1, 7, 8), (3, 9, 13), (1, 23, 25), (0, 5, 5)]
_random = np.random.default_rng(0)


def convolution(weights, before=lambda x: x, **options):
    return Lowering(lambda x: conv.convolve(before(x), constant(weights), [1, 1], [1, 1], [(1, 1)] * 2), **options)


def expected(x, weights):
    x, weights = (torch.from_numpy(array.astype(np.float64)) for array in (x, weights))
    return torch.conv2d(x.permute(0, 3, 1, 2), weights.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1).numpy()


def assert_within_roundings(actual, x, weights):
    """The transforms magnify a rounding by some tens, against the size of a typical sum."""
    typical = np.sqrt(weights[..., 0].size)
    np.testing.assert_allclose(actual, expected(x, weights), rtol=0, atol=128 * np.finfo(np.float32).eps * typical)


@pytest.mark.parametrize(("channels", "outputs"), [(32, 32), (48, 65), (32, 143)])
def test_floats_are_near_the_plain_sum_with_the_same_bits_on_any_threads(channels, outputs):
    weights = _random.standard_normal((3, 3, channels, outputs), np.float32)
    one, three = (convolution(weights, threads=threads) for threads in (1, 3))
    for shape in IMAGES:
        x = _random.standard_normal((*shape, channels), np.float32)
        assert_within_roundings(one(x), x, weights)
        assert_same_bits(three(x), one(x))
    assert one.kernels(np.ones((1, 8, 8, channels), np.float32))[-1] == "winograd"


def test_a_small_fixed_image_is_near_the_plain_sum_too():
    x, weights = (_random.standard_normal(shape, np.float32) for shape in ((1, 32, 7, 5), (40, 32, 3, 3)))
    model, feed = one_node("Conv", {"x": x, "w": weights}, constants="w", shapes={"x": x.shape}, pads=[1] * 4)
    session = nputwin.InferenceSession(model)
    assert "winograd" in session.explain(feed)
    actual = session.run(None, feed)[0].transpose(0, 2, 3, 1)
    assert_within_roundings(actual, x.transpose(0, 2, 3, 1), weights.transpose(2, 3, 1, 0))


@pytest.mark.parametrize(
    ("dtype", "channels", "kernel"),
    [(np.int8, 32, "winograd"), (np.int8, 912, "winograd"), (np.int8, 928, "gemm"), (np.int16, 32, "gemm")],
)
def test_integers_are_exact_at_their_extremes(dtype, channels, kernel):
    weights = _random.choice(np.int16([-255, 255, 3]), (3, 3, channels, 35))
    weights[..., 0], weights[..., 1] = 255, -255
    zero, extremes = (127, [-128, 127]) if dtype == np.int8 else (0, [-20_000, 20_000])
    convolve = convolution(weights, lambda x: cast(x, dtypes.int16) - zero, strict=True)
    for shape in IMAGES[:5]:
        for x in (_random.choice(extremes, (*shape, channels)), np.full((*shape, channels), extremes[0])):
            assert_same_bits(convolve(x.astype(dtype)), expected(x - zero, weights).astype(np.int32))
    assert convolve.kernels(x.astype(dtype))[-1] == kernel


def test_a_strict_run_keeps_an_infinity_to_its_own_windows():
    x, weights = np.ones((1, 9, 9, 32), np.float32), np.ones((3, 3, 32, 32), np.float32)
    x[0, 4, 4, 0] = np.inf
    assert np.isinf(convolution(weights, strict=True)(x)).sum() == 9 * 32
