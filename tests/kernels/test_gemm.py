import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import nputwin
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.tensor import constant
from nputwin.passes.driver import optimise
from nputwin.runtime.cpu import engine as compiled
from tests.support import Lowering, assert_same_bits, one_node, parse

ROWS, COLUMNS, DEPTHS = [0, 1, 2, 3, 4, 5, 6, 7, 143, 145], [0, 1, 15, 16, 17, 255, 257], [0, 1, 3, 4, 9, 1023, 1025]
SHAPES = [*((m, 19, 21) for m in ROWS), *((7, k, 21) for k in DEPTHS), *((7, 19, n) for n in COLUMNS), (150, 1030, 300)]
SHAPES += [(1, 35, n) for n in (63, 64, 65, 300)]


def small_integers(shape, dtype):
    """Their products and sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-8, 9, shape).astype(dtype)


@pytest.mark.parametrize("layout", ["plain", "b transposed", "a transposed", "b strided"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int8, np.int32, np.int64])
def test_products_are_exact_at_every_edge(dtype, layout):
    def product(a, b):
        a = a.transpose(1, 0) if layout == "a transposed" else a
        return fn.matmul(a, {"b transposed": b.transpose(1, 0), "b strided": b[:, ::2]}.get(layout, b))

    multiply, wide = Lowering(product), np.float32 if dtype == np.float16 else dtype
    for m, k, n in SHAPES:
        a, b = small_integers((m, k), dtype), small_integers((k, n), dtype)
        given_b = {"b transposed": b.T, "b strided": np.repeat(b, 2, 1)}.get(layout, b)
        assert_same_bits(
            multiply(a.T if layout == "a transposed" else a, given_b) + 0, a.astype(wide) @ b.astype(wide) + 0
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_packed_weights_give_the_same_products(dtype):
    for m, k, n in SHAPES:
        a, weights = small_integers((2, m, k), dtype), small_integers((n, k), dtype)
        actual = Lowering(lambda a, weights=weights: fn.matmul(a, constant(weights).transpose(1, 0)))(a)
        assert_same_bits(actual + 0, a.astype(np.float32) @ weights.T.astype(np.float32) + 0)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_lone_row_meets_every_column_of_the_weights(dtype, threads):
    for k, n in [(1, 64), (35, 63), (35, 65), (36, 209), (7, 4351), (1030, 130), (3, 20_000)]:
        a, weights = small_integers((1, k), dtype), small_integers((k, n), dtype)
        actual = Lowering(lambda a, weights=weights: fn.matmul(a, constant(weights)), "compiled", threads)(a)
        assert_same_bits(actual + 0, a.astype(np.float32) @ weights.astype(np.float32) + 0)


@pytest.mark.cpu_only
def test_terms_are_added_in_the_order_of_k_with_one_rounding_each():
    random = np.random.default_rng(0)
    # With 12-bit factors a product and its sum are exact in float64, so this is a true fused multiply-add.
    a, b = (random.integers(-4096, 4096, shape).astype(np.float32) * 3 for shape in ((13, 1100), (1100, 35)))
    expected = np.zeros((13, 35), np.float32)
    for k in range(1100):
        expected = (expected + np.outer(a[:, k].astype(np.float64), b[k])).astype(np.float32)
    assert_same_bits(Lowering(fn.matmul)(a, b), expected)
    assert_same_bits(Lowering(lambda a: fn.matmul(a, constant(b)))(a[:1]), expected[:1])


@pytest.mark.parametrize("shapes", [((2, 1, 5, 7), (3, 7, 4)), ((7,), (2, 7, 4)), ((2, 5, 7), (7,)), ((7,), (7,))])
def test_batches_and_vectors_broadcast_as_in_numpy(shapes):
    a, b = (small_integers(shape, np.float32) for shape in shapes)
    assert_same_bits(Lowering(fn.matmul)(a, b) + 0, a @ b + 0)


def test_infinity_and_nan_reach_only_their_own_rows_and_columns():
    a, b = np.ones((7, 5), np.float32), np.ones((5, 17), np.float32)
    a[2, 1], b[3, 16] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_same_bits(Lowering(fn.matmul)(a, b), (a[:, :, None] * b).sum(1))


@pytest.mark.cpu_only
def test_bias_activation_residual_and_a_permutation_fuse_into_the_product():
    layer = Lowering(lambda a, b, bias, rest: (fn.maximum(fn.matmul(a, b) + bias, 0) + rest).transpose(1, 0, 2))
    a, b, bias, rest = (small_integers(s, np.float32) for s in ((3, 20, 9), (3, 9, 33), (33,), (3, 20, 33)))
    assert_same_bits(layer(a, b, bias, rest), (np.maximum(a @ b + bias, 0) + rest).transpose(1, 0, 2))
    assert layer.kernels(a, b, bias, rest) == ["gemm"]


@pytest.mark.parametrize("transposed", [False, True])
def test_weights_that_were_let_go_after_packing_are_rebuilt_for_a_later_plan(transposed):
    weights = small_integers((300, 70), np.float32)
    model = parse(f"(float[1, k] x) => (y, z) {{ y = Gemm <transB = {transposed:d}> (x, w) z = Neg (w) }}", w=weights)
    session, x = nputwin.InferenceSession(model), small_integers((1, weights.shape[transposed]), np.float32)
    for _ in range(2):
        assert_same_bits(session.run(["y"], {"x": x})[0] + 0, x @ (weights.T if transposed else weights) + 0)
        assert_same_bits(session.run(["z"], {"x": x})[0], -weights)


@pytest.mark.cpu_only
def test_packed_weights_are_held_once():
    weights = {f"w{n}": small_integers((1000, 1000), np.float32) for n in range(4)}
    nodes = " ".join(f"x{n + 1} = MatMul (x{n}, w{n})" for n in range(4))
    data, feed = parse(f"(float[1, 1000] x0) => (x4) {{ {nodes} }}", **weights).SerializeToString(), np.ones((1, 1000))
    nputwin.InferenceSession(data).run(None, {"x0": feed.astype(np.float32)})  # imports and compiles
    tracemalloc.start()
    session = nputwin.InferenceSession(data)
    session.run(None, {"x0": feed.astype(np.float32)})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(data) < held < 1.1 * len(data)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_are_moved_to_the_signed_type_that_arm_multiplies(dtype, monkeypatch):
    on_arm = {"byte_input": dtypes.int8, "largest_byte_weight": 128}
    monkeypatch.setattr(compiled, "optimise", lambda *arguments, **provided: optimise(*arguments, **provided | on_arm))
    x, weights = np.arange(256).astype(dtype).reshape(8, 32), np.arange(-128, 128, dtype=np.int8).reshape(32, 8)
    model, feed = one_node("MatMulInteger", {"x": x, "w": weights, "zero": np.array(7, dtype)}, constants="w")
    assert_same_bits(nputwin.InferenceSession(model).run(None, feed)[0], (x.astype(np.int32) - 7) @ weights)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("largest", "depth"), [(64, 4), (64, 4100), (64, 37), (65, 36), (127, 36)])
def test_bytes_never_saturate_whatever_the_weights(largest, depth, dtype):
    random, limits = np.random.default_rng(depth), np.iinfo(dtype)
    weights = random.integers(-largest, largest + 1, (depth, 70), np.int8)
    weights[:, 0], weights[:, 1] = largest, -largest
    session = None
    for rows in (1, 5, 13):
        x, zero = random.integers(limits.min, limits.max + 1, (2, rows, depth), dtype), np.array(rows, dtype)
        x[0, 0] = limits.max
        model, feed = one_node("MatMulInteger", {"x": x, "w": weights, "zero": zero}, constants="w")
        session = session or nputwin.InferenceSession(model)
        assert_same_bits(session.run(None, feed)[0], (x.astype(np.int32) - zero) @ weights)
