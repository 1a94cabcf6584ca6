"""Inputs and comparisons for tests whose expected values are PyTorch compositions in float64."""

import torch


def randn(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape) + 1000 * seed)).to(dtype)


def randint(least, end, *shape, dtype=torch.int8, seed=0):
    return torch.randint(least, end, shape, generator=torch.Generator().manual_seed(sum(shape) + 1000 * seed)).to(dtype)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def assert_near(actual, exact, dtype=torch.float32):
    """Half an ulp of the result's type, plus the error of a short float32 sum of terms as large as the results."""
    assert actual.dtype == dtype
    slack = 2e-6 * max(exact.abs().max().item(), 1) if exact.numel() else 0
    torch.testing.assert_close(actual.double(), exact.double(), rtol=torch.finfo(dtype).eps / 2, atol=slack)


def assert_codes(actual, exact, dtype=torch.int8, limits=None):
    """The nearest integer in range; either neighbour only where float32 cannot tell which is nearer."""
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    least, greatest = limits or (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    assert (actual.double() - exact.clamp(least, greatest)).abs().max() <= 0.5 + 1e-4
    assert actual.unique().numel() > 2


def packed(values):
    """Eight int4 in each int32, the first in the lowest bits."""
    nibbles = values.view(torch.uint8) & 15
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).contiguous().view(torch.int32)


def unpacked(words):
    pairs = words.contiguous().view(torch.int8)
    return torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(-2)


def assert_dynamic(y, scale, exact, top=127):
    step = exact.abs().amax(-1) / top
    assert_near(scale, step)
    assert y.dtype == (torch.int8 if top == 127 else torch.int32)
    assert_codes(y if top == 127 else unpacked(y), (exact / step[..., None]).nan_to_num())
