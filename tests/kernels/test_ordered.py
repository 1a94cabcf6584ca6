"""Running sums, sorts and scatters against NumPy and PyTorch."""

import numpy as np
import pytest
import torch

import nputwin
from nputwin.formats import dtypes
from nputwin.graph.assumptions import Assumptions
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Value
from nputwin.graph.dims import symbol
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor
from nputwin.lang.trace import Trace
from nputwin.passes.cuda.topk_by_max import topk_by_max
from nputwin.passes.driver import optimise
from nputwin.runtime.runner import make_engine
from tests.support import Lowering, assert_same_bits, refusal, special_values

LENGTHS = [0, 1, 2, 3, 15, 16, 17, 1025]


def first_places(x, descending, count):
    return torch.from_numpy(x).argsort(dim=1, descending=descending, stable=True)[:, :count].numpy()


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


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3, 16, 17, 64, 65])
def test_the_first_places_are_those_of_the_whole_order(count, descending, engine):
    order = Lowering(lambda x: fn.argsort(x, 1, descending, count), engine)
    for length in (length for length in LENGTHS if length >= count):
        random = np.random.default_rng(length)
        for x in (random.choice(special_values(np.float32), (9, length)), random.random((9, length), np.float32) - 0.5):
            assert_same_bits(order(x), first_places(x, descending, count))


@pytest.mark.parametrize("descending", [False, True])
def test_rounds_of_maxima_find_the_same_places(descending):
    x = np.random.default_rng(0).choice(special_values(np.float32), (40, 21))
    trace = Trace(Assumptions())
    with trace.active():
        trace.graph.inputs = [Value(TensorType(dtypes.float32, (symbol("rows"), symbol("length"))))]
        trace.graph.outputs = [fn.argsort(Tensor(trace.graph.inputs[0]), 1, descending, 16).value]
    graph = optimise(trace.graph, [topk_by_max], strict=True)
    assert "argsort" not in [node.op for node in graph.nodes]
    (found,) = make_engine("compiled", 1).prepare(graph).bind(Bindings({"rows": 40, "length": 21})).run([x], [None])
    assert_same_bits(found, first_places(x, descending, 16))


def test_a_line_whose_places_outgrow_int32_is_sorted_whole():
    trace = Trace(Assumptions())
    with trace.active():
        order = fn.argsort(Tensor(Value(TensorType(dtypes.float32, (1 << 31,)))), count=3)
    assert order.value.shape == (3,)
    assert [node.attributes["count"] for node in trace.graph.nodes if node.op == "argsort"] == [1 << 31]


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
def test_each_is_compiled():
    ranks = Lowering(lambda x: fn.scatter(x, fn.cumulative_sum(x, 0), fn.argsort(x)))
    assert set(ranks.kernels(np.ones(100, np.float64))) == {"scan", "sort", "scatter"}
    assert set(Lowering(lambda x: fn.argsort(x, count=3)).kernels(np.ones(100, np.float32))) == {"top_k"}
