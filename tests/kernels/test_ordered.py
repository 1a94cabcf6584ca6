"""Running sums, sorts and scatters against NumPy and PyTorch."""

import numpy as np
import pytest
import torch

import nputwin
from nputwin.ops import functions as fn
from tests.support import Lowering, assert_same_bits, refusal, special_values

LENGTHS = [0, 1, 2, 3, 15, 16, 17, 1025]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_running_sum_adds_in_order(dtype, axis):
    sums = Lowering(lambda x: fn.cumulative_sum(x[:, ::-1], axis))
    for length in LENGTHS:
        x = (np.random.default_rng(length).standard_normal((70, length)) * 40).astype(dtype)
        assert_same_bits(sums(x), np.cumsum(x[:, ::-1], axis, dtype))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint8])
def test_a_sort_is_stable_and_puts_nan_above_everything(dtype, descending, engine):
    order = Lowering(lambda x: fn.argsort(x, 0, descending), engine)
    for length in LENGTHS:
        x = np.random.default_rng(length).choice(special_values(dtype), (length, 5))
        assert_same_bits(order(x), torch.from_numpy(x).argsort(dim=0, descending=descending, stable=True).numpy())


@pytest.mark.parametrize("combine", [None, "add", "maximum"])
@pytest.mark.parametrize("rest", [(), (1,), (2, 35)])
def test_updates_are_applied_in_order(rest, combine):
    scatter = Lowering(lambda x, updates, rows, columns: fn.scatter(x, updates, rows, columns, combine=combine))
    for length in LENGTHS:
        random = np.random.default_rng(length)
        x, updates = (random.integers(-99, 99, (*shape, *rest)).astype(np.float32) for shape in ((4, 3), (length,)))
        rows, columns, expected = random.integers(-4, 4, length), random.integers(0, 3, length), x.copy()
        for place, update in zip(zip(rows, columns, strict=True), updates, strict=True):
            expected[place] = update if combine is None else getattr(np, combine)(expected[place], update)
        assert_same_bits(scatter(x, updates, rows, columns), expected)


@pytest.mark.parametrize("index", [4, -5, 2**62])
def test_a_scatter_out_of_range_is_refused(index, engine):
    with refusal(nputwin.InvalidInput, "node 'n'", f"index {index} ", "extent 4"):
        Lowering(fn.scatter, engine)(np.ones((4, 3), np.int8), np.ones((2, 3), np.int8), np.array([0, index]))


@pytest.mark.cpu_only
def test_all_three_are_compiled():
    ranks = Lowering(lambda x: fn.scatter(x, fn.cumulative_sum(x, 0), fn.argsort(x)))
    assert set(ranks.kernels(np.ones(5, np.float32))) == {"scan", "sort", "scatter"}
