"""Products with weights that stay as codes and scales, and caches that are updated in place."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import nputwin
from tests.support import assert_same_bits, one_node, parse

RANDOM = np.random.default_rng(0)


def assert_as_if_expanded(model, weights, depth):
    """The same bits as a product with the floats, for one row and for many, and on any number of threads."""
    plain = nputwin.InferenceSession(
        parse(f"(float[m, {depth}] a) => (float[m, ?] y) {{ y = MatMul(a, w) }}", w=weights)
    )
    sessions = [nputwin.InferenceSession(model, threads=threads) for threads in (1, 3)]
    for rows in (1, 2, 3, 13, 150):
        feed = {"a": RANDOM.standard_normal((rows, depth), np.float32)}
        for session in sessions:
            assert_same_bits(session.run(None, feed)[0], plain.run(None, feed)[0])
    assert sessions[0].explain(feed).startswith("1 step, all compiled")
    (segment,) = sessions[0]._runner._programs.popitem()[1]._stages[0].popitem()[1]._segments.values()
    assert sum(x.nbytes for x in segment.executable.constants.values()) < weights.nbytes / 2


@pytest.mark.parametrize(
    ("bits", "block", "zeros"), [(4, 32, None), (4, 128, "packed"), (4, 16, "float"), (8, 64, "packed")]
)
def test_matmul_n_bits(bits, block, zeros):
    depth, columns = 1280, 100
    codes = RANDOM.integers(0, 1 << bits, (columns, depth // block, block), np.uint8)
    scales, zero_points = (
        RANDOM.random(codes.shape[:2], np.float32),
        RANDOM.integers(0, 1 << bits, codes.shape[:2], np.uint8),
    )

    def packed(x):
        return x if bits == 8 else x[..., ::2] | x[..., 1::2] << 4

    given = {None: None, "packed": packed(zero_points), "float": zero_points + np.float32(0.25)}[zeros]
    centres = {
        None: np.float32(1 << bits - 1),
        "packed": zero_points[..., None],
        "float": given is None or given[..., None],
    }[zeros]
    weights = ((codes.astype(np.float32) - centres) * scales[..., None]).reshape(columns, depth).T
    inputs = {"a": np.ones((1, depth), np.float32), "b": packed(codes), "s": scales, "z": given}
    options = {"K": depth, "N": columns, "bits": bits, "block_size": block, "shapes": {"a": [None, depth]}}
    constants = [name for name in "bsz" if inputs[name] is not None]
    assert_as_if_expanded(
        one_node("MatMulNBits", inputs, domain="com.microsoft", constants=constants, **options)[0], weights, depth
    )


@pytest.mark.parametrize("block", [0, 32])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_dequantize_linear_before_a_matmul(dtype, block):
    codes = RANDOM.uniform(0 if dtype is np.uint8 else -6, 6, (576, 130)).astype(np.float32).astype(dtype)
    scales = RANDOM.random((576 // block, 130) if block else 130, np.float32)
    how = f"axis = 0, block_size = {block}" if block else "axis = 1"
    text = f"(float[m, 576] a) => (float[m, ?] y) {{ w = DequantizeLinear<{how}>(q, s) y = MatMul(a, w) }}"
    weights = codes.astype(np.float32) * (scales.repeat(block, 0) if block else scales)
    assert_as_if_expanded(parse(text, 23, q=codes, s=scales), weights, 576)


def test_weights_that_no_kernel_takes_are_flagged():
    inputs = {
        "a": np.ones((1, 500), np.float32),
        "b": np.ones((256, 16, 8), np.uint8),
        "s": np.ones((256, 16), np.float32),
    }
    options = {"K": 500, "N": 256, "bits": 2, "block_size": 32}
    model, feed = one_node("MatMulNBits", inputs, domain="com.microsoft", constants="bs", **options)
    assert "[expands weights in each run]" in nputwin.InferenceSession(model).explain(feed)


def test_a_cache_given_as_input_and_output_is_updated_in_place():
    def floats(*shape):
        return RANDOM.standard_normal(shape, np.float32)

    caches = {"pk": floats(1, 2, 600, 16), "pv": floats(1, 2, 600, 16)}
    inputs = {"q": floats(1, 1, 64), "k": floats(1, 1, 32), "v": floats(1, 1, 32), **caches}
    inputs |= {"last": np.int32([20]), "total": np.array(21, np.int32)}
    model, feed = one_node("GroupQueryAttention", inputs, 3, "com.microsoft", num_heads=4, kv_num_heads=2)
    session, old = nputwin.InferenceSession(model), caches["pk"].copy()
    assert "copies a cache in each run, unless" in session.explain(feed)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    y, key, value = session.run(None, feed, out={"y1": caches["pk"], "y2": caches["pv"]})
    assert key is caches["pk"] and value is caches["pv"]
    np.testing.assert_allclose(y, expected[0], atol=1e-5)
    assert_same_bits(key, np.concatenate([expected[1][:, :, :21], old[:, :, 21:]], 2))


def test_a_cache_that_something_else_reads_is_not_overwritten_too_soon():
    text = "(float[4] x, float[1] u) => (float[4] y, float[4] z) { y = ScatterElements(x, at, u) z = Sub(y, x) }"
    x = np.float32([1, 2, 3, 4])
    _, z = nputwin.InferenceSession(parse(text, at=[2])).run(None, {"x": x, "u": np.float32([10])}, out={"y": x})
    assert (x.tolist(), z.tolist()) == ([1, 2, 10, 4], [0, 0, 7, 0])


def test_only_the_rows_that_a_slice_keeps_are_multiplied():
    weights, a = RANDOM.standard_normal((8, 40), np.float32), RANDOM.standard_normal((1, 30, 8), np.float32)
    text = "(float[1, m, 8] a) => (float[1, 1, 40] y) { p = MatMul(a, w) r = Relu(p) y = Slice(r, last, end, one) }"
    session = nputwin.InferenceSession(parse(text, w=weights, last=[-1], end=[2**62], one=[1]))
    np.testing.assert_allclose(session.run(None, {"a": a})[0], np.maximum(a[:, -1:] @ weights, 0), atol=1e-5)
    assert "30" not in session.explain({"a": a})
