"""`map` and `gather` against the reference engine and NumPy."""

import numpy as np
import pytest

import nputwin
from nputwin.formats import dtypes
from nputwin.jit.maths import ULP_BOUNDS
from nputwin.lang import functions as fn
from nputwin.lang.tensor import apply, broadcast, emit
from nputwin.ops.core import CORE
from nputwin.ops.elementwise import OPERAND_KINDS
from tests.support import Lowering, assert_same_bits, parse, refusal, special_values

LENGTHS = [0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100_003]
UNARY = {"negative", "absolute", "floor", "ceil", "trunc", "rint", "sqrt", "not"}


@pytest.mark.parametrize("name", ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float32", "float64"])
def test_exact_operators_equal_the_reference_on_every_pair_of_extremes(name):
    dtype = dtypes.BY_NAME[name]
    ops = [op for op, kinds in OPERAND_KINDS.items() if dtype.kind in kinds and op not in ULP_BOUNDS]
    assert all(CORE[op].kind == "elementwise" for op in ops)

    def everything(x, y):
        return [apply(op, x) if op in UNARY else apply(op, x, y) for op in ops]

    values = special_values(name)
    x, y = np.tile(np.repeat(values, values.size), 5), np.tile(values, 5 * values.size)
    compiled, reference = (Lowering(everything, engine, outputs=len(ops))(x, y) for engine in ("compiled", "reference"))
    for actual, expected in zip(compiled, reference, strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize("op", ["complex_add", "complex_multiply"])
def test_packed_complex_numbers_follow_the_schoolbook_formula_at_every_extreme(op, engine):
    function = Lowering(lambda x, y: emit(op, *broadcast(x, y)), engine)
    for length, others in [*((n, n) for n in LENGTHS), (70, 1)]:
        x, y = (
            np.random.default_rng(n + k).choice(special_values("float32"), (n, 2))
            for k, n in enumerate((length, others))
        )
        (a, b), (c, d) = x.T, y.T
        with np.errstate(all="ignore"):
            expected = x + y if op == "complex_add" else np.stack([a * c - b * d, a * d + b * c], -1)
        actual = function(*(z.view(np.uint64)[:, 0] for z in (x, y)))
        assert_same_bits(actual[:, None].view(np.float32), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("step", [1, -1, 2, 3, -2])
def test_strided_views_are_read_at_every_length(dtype, step):
    doubled = Lowering(lambda x: x[:, ::step] * 2)
    for length in LENGTHS:
        x = np.random.default_rng(length).integers(-50, 50, (3, length)).astype(dtype)
        assert_same_bits(doubled(x), x[:, ::step] * 2)


def test_a_chain_with_broadcasts_and_a_transposition_is_one_step():
    chain = Lowering(lambda x, y, z: fn.where(x > y, -x, y).transpose(2, 0, 1) * z)
    x, y, z = (np.random.default_rng(0).standard_normal(s, np.float32) for s in ((5, 37, 19), (37, 1), (19, 1, 1)))
    assert_same_bits(chain(x, y, z), np.where(x > y, -x, y).transpose(2, 0, 1) * z)
    assert chain.kernels(x, y, z) == ["map"]


def test_float16_is_rounded_after_every_operator_even_when_fused():
    x = np.random.default_rng(0).standard_normal(1000).astype(np.float16)
    fused = Lowering(lambda x: (x + 1000) * x - 1000)
    assert_same_bits(fused(x), (x + 1000) * x - 1000)
    assert fused.kernels(x) == ["map"]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_gather_takes_what_numpy_takes(axis, dtype):
    take = Lowering(lambda x, indices: fn.take(x, indices, axis) + 1)
    for length in LENGTHS[:-1]:
        random = np.random.default_rng(length)
        x, indices = random.integers(0, 99, (21, 21)).astype(dtype), random.integers(-21, 21, (2, length), np.int32)
        assert_same_bits(take(x, indices), np.take(x, indices, axis) + 1)
    assert take.kernels(x, indices) == ["gather"]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("place", [0, 20, 34])
@pytest.mark.parametrize("index", [7, -8, 2**62, -(2**63)])
def test_an_index_out_of_range_ends_the_run_and_the_next_one_works(index, place, axis, engine):
    take = Lowering(lambda x, indices: fn.take(x, indices, axis), engine)
    x, indices = np.ones((7, 7), np.float32), np.zeros(35, np.int64)
    indices[place] = index
    with refusal(nputwin.InvalidInput, "node 'n'", f"index {index} ", "extent 7"):
        take(x, indices)
    assert take(x, indices * 0).all()


def test_every_index_into_an_empty_axis_is_out_of_range(engine):
    with refusal(nputwin.InvalidInput, "index 0", "extent 0"):
        Lowering(fn.gather, engine)(np.ones((0, 4), np.float32), np.zeros(3, np.int64))


@pytest.mark.cpu_only
@pytest.mark.parametrize("offset", [0, 1, 4])
def test_a_result_too_large_for_the_caches_is_whole_at_any_alignment(offset):
    session = nputwin.InferenceSession(parse("(float[n] x) => (y) { y = Neg (x) }"))
    x = np.arange(7_000_003, dtype=np.float32)
    memory = np.full(x.size + 5, np.nan, np.float32)
    session.run(None, {"x": x}, out={"y": memory[offset : offset + x.size]})
    assert_same_bits(memory[offset : offset + x.size], -x)
    assert np.isnan(memory).sum() == 5


def test_repeated_layers_keep_their_own_numbers_and_operands(engine):
    """Their groups are tiled once. They differ only in a zero's sign, or in the order of their buffers."""
    text = """(float[4] a, float[4] b) => (p, q, r, s) {
        p = LeakyRelu<alpha = 0.0>(a)  q = LeakyRelu<alpha = -0.0>(b)  r = Sub(a, b)  s = Sub(b, a) }"""
    a, b = np.float32([[-1, 2, -3, 4], [-5, -6, 7, 8]])
    found = nputwin.InferenceSession(parse(text), engine=engine).run(None, {"a": a, "b": b})
    expected = [np.where(a < 0, a * 0.0, a), np.where(b < 0, b * -0.0, b), a - b, b - a]
    assert [x.tobytes() for x in found] == [x.tobytes() for x in expected]
