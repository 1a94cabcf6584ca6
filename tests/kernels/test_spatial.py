"""Padding, pooling and convolution against NumPy and PyTorch, on small integers so that sums are exact."""

import numpy as np
import pytest
import torch

from nputwin.lang.tensor import constant
from nputwin.library import conv, pooling, spatial
from nputwin.library.spatial import channels_first, channels_last
from tests.support import Lowering, assert_same_bits

F = torch.nn.functional


def small_integers(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-8, 9, shape).astype(dtype)


def test_padding_adds_and_cuts(engine):
    padded = Lowering(lambda x: spatial.pad(x * 2, [(1, 0), (-1, 2), (3, -2)], 7), engine)
    for shape in [(2, 3, 20), (1, 1, 2), (0, 4, 5)]:
        x = small_integers(*shape)
        assert_same_bits(padded(x), np.pad(x * 2, [(1, 0), (0, 2), (3, 0)], constant_values=7)[:, 1:, :-2])


@pytest.mark.parametrize("size", [2, 3, 6])
def test_max_pooling_ignores_the_padding(size, engine):
    def pool(x):
        return channels_first(pooling.pool("maximum", channels_last(x), [size] * 2, [2, 1], [1, 1], [(1, 1)] * 2))

    x = small_integers(2, 19, 9, 8) - 9
    assert_same_bits(Lowering(pool, engine)(x), F.max_pool2d(torch.from_numpy(x), size, (2, 1), 1).numpy())


CONVOLUTIONS = [  # channels, outputs, kernel, stride, dilation, padding, groups
    (3, 20, (7, 7), 2, 1, 3, 1),
    (17, 33, (3, 3), 1, 1, 1, 1),
    (200, 18, (3, 3), 2, 1, 1, 1),
    (600, 5, (1, 1), 2, 1, 0, 1),
    (6, 9, (3, 2), 1, 2, 2, 3),
    (19, 19, (3, 3), 2, 1, 1, 19),
    (4, 8, (7, 7), 1, 1, 3, 4),
    (5, 7, (3,), 2, 1, 1, 1),
    (2, 3, (2, 3, 2), 1, 1, 1, 1),
]


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize(("channels", "outputs", "kernel", "stride", "dilation", "padding", "groups"), CONVOLUTIONS)
def test_convolution_matches_pytorch(channels, outputs, kernel, stride, dilation, padding, groups, dtype, engine):
    rank, weights = len(kernel), small_integers(outputs, channels // groups, *kernel, dtype=dtype)

    def convolve(x, w=None):
        w = (constant(weights) if w is None else w).transpose(*range(2, rank + 2), 1, 0)
        options = ([stride] * rank, [dilation] * rank, [(padding, padding)] * rank, groups)
        return channels_first(conv.convolve(channels_last(x), w, *options))

    stored, given = Lowering(convolve, engine), Lowering(convolve, engine)
    for batch, *extents in [(2, 15, 14, 5), (1, 7, 3, 3)]:
        x = small_integers(batch, channels, *extents[:rank], dtype=dtype)
        operands = (torch.from_numpy(array).double() for array in (x, weights))
        expected = getattr(F, f"conv{rank}d")(*operands, None, stride, padding, dilation, groups).numpy()
        for actual in (stored(x), given(x, weights)):
            assert_same_bits(actual + 0, expected.astype(np.float32 if dtype == np.float32 else np.int32) + 0)


@pytest.mark.parametrize(("stride", "dilation", "padding", "extra"), [(1, 1, 0, 0), (2, 1, 1, 1), (3, 2, 4, 2)])
def test_transposed_convolution_matches_pytorch(stride, dilation, padding, extra, engine):
    def convolve(x, w):
        options = ([stride] * 2, [dilation] * 2, [(padding, padding - extra)] * 2)
        return channels_first(conv.convolve_transposed(channels_last(x), w.transpose(2, 3, 0, 1), *options))

    x, w = small_integers(2, 3, 6, 5), small_integers(3, 4, 3, 2)
    expected = F.conv_transpose2d(torch.from_numpy(x), torch.from_numpy(w), None, stride, padding, extra, 1, dilation)
    assert_same_bits(Lowering(convolve, engine)(x, w) + 0, expected.numpy() + 0)
