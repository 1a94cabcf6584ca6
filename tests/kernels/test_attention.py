import tracemalloc

import numpy as np
import pytest
import torch

import nputwin
from nputwin.lang import functions as fn
from nputwin.library import activations
from tests.support import Lowering, assert_same_bits, one_node, refusal

pytestmark = pytest.mark.cpu_only


def weights_of(q, k):
    hidden = fn.arange(k.shape[-2]) > fn.arange(q.shape[-2])[:, None]
    return activations.softmax(fn.where(hidden, -np.inf, fn.matmul(q, fn.move_axis(k, -1, -2)) * 0.25), -1)


def attend(q, k, v):
    return fn.matmul(weights_of(q, k), v).transpose(0, 2, 1, 3)


def operands(queries, keys, heads=3):
    random = np.random.default_rng(queries)
    return [random.standard_normal((2, heads, n, d), np.float32) for n, d in ((queries, 16), (keys, 16), (keys, 21))]


def test_blocks_of_queries_give_pytorchs_values_and_the_bits_of_separate_steps():
    blocked = Lowering(attend)
    separate = Lowering(lambda q, k, v: [attend(q, k, v), weights_of(q, k)], outputs=2)
    for lengths in [(7, 9), (1, 1), (0, 5), (144, 17), (145, 257), (301, 600)]:
        q, k, v = operands(*lengths)
        expected = torch.nn.functional.scaled_dot_product_attention(*map(torch.from_numpy, (q, k, v)), is_causal=True)
        np.testing.assert_allclose(blocked(q, k, v), expected.transpose(1, 2), atol=1e-5)
        assert_same_bits(blocked(q, k, v), separate(q, k, v)[0])
    assert blocked.kernels(q, k, v) == ["attention"] and "attention" not in separate.kernels(q, k, v)


def test_memory_grows_with_the_length_and_not_with_its_square():
    def peak_bytes(length):
        run, arrays = Lowering(attend, threads=1), operands(length, length, heads=1)
        run(*operands(8, 8, heads=1))
        tracemalloc.start()
        run(*arrays)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(4096) < 4.5 * peak_bytes(1024)


def test_scores_that_are_read_across_rows_are_not_held_in_blocks():
    crossed = Lowering(lambda q, k, v: fn.matmul(fn.flip(weights_of(q, k), -2), v))
    q, k, v = operands(150, 150)
    assert_same_bits(crossed(q, k, v), Lowering(attend)(q, k, v).transpose(0, 2, 1, 3)[:, :, ::-1])
    assert "attention" not in crossed.kernels(q, k, v)


def test_a_fault_inside_the_chain_names_its_index():
    def biased(q, k, v, table, places):
        return fn.matmul(activations.softmax(fn.matmul(q, fn.move_axis(k, -1, -2)) + fn.gather(table, places), -1), v)

    run, arrays = Lowering(biased), [*operands(5, 6), np.ones(4, np.float32), np.full((2, 3, 5, 6), 4)]
    assert run.kernels(*arrays) == ["attention"]
    with refusal(nputwin.InvalidInput, "index 4", "extent 4"):
        run(*arrays)


@pytest.mark.parametrize(("sparse_mode", "keys"), [(2, 1030), (2, 700), (3, 1100)])
def test_a_long_causal_prompt_is_attended_in_parts_with_pytorchs_values(sparse_mode, keys):
    q, k, v = (
        torch.randn(1, heads, n, 16, generator=torch.manual_seed(n)) for heads, n in ((4, 1030), (2, keys), (2, keys))
    )
    visible = torch.ones(1030, keys).tril((keys - 1030) * (sparse_mode == 3)).bool()
    options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD", "sparse_mode": sparse_mode}
    actual = nputwin.npu.npu_prompt_flash_attention(q, k, v, scale_value=0.25, **options)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, visible, enable_gqa=True)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("queries", "past", "key_heads"), [(300, 0, 4), (130, 77, 2), (1, 200, 1), (17, 0, 4)])
def test_hidden_keys_are_skipped_with_the_same_bits(queries, past, key_heads, threads):
    """A written-out mask promises nothing, so it is computed in full."""
    random = np.random.default_rng(queries)
    lengths = {"q": (4, queries), "k": (key_heads, queries), "v": (key_heads, queries)}
    lengths |= {"past_k": (key_heads, past), "past_v": (key_heads, past)}
    q, k, v, *pasts = (random.standard_normal((2, *shape, 16), np.float32) for shape in lengths.values())

    def attended(mask, is_causal):
        inputs = dict(zip(["q", "k", "v", "mask", "past_k", "past_v"], [q, k, v, mask, *pasts], strict=True))
        shapes = {name: [None, x.shape[1], None, 16] for name, x in inputs.items() if name != "mask"}
        model, feed = one_node("Attention", inputs, 3, opset=23, shapes=shapes, is_causal=is_causal)
        session = nputwin.InferenceSession(model, threads=threads)
        assert "attention" in session.explain(feed)
        return session.run(None, feed)[0]

    assert_same_bits(attended(None, 1), attended(np.tri(queries, past + queries, past, bool), 0))
    if queries > 200:
        v[:, :, -1] = np.nan
        assert np.isfinite(attended(None, 1)[:, :, :100]).all()
