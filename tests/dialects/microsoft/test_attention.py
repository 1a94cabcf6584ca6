"""ONNX Runtime's attention operators against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import nputwin
from tests.dialects.against_onnx_runtime import assert_agrees, both, model_of, noise, run
from tests.models.catalogue import onnx_runtime
from tests.support import refusal

F, L, DOMAIN = np.float32, np.int32, "com.microsoft"
X, WEIGHTS, BIAS = noise(2, 3, 32), noise(32, 96) / 5, noise(96)
KEY, VALUE = noise(2, 2, 5, 32)
PAST = noise(2, 2, 2, 4, 16)
KEPT = L([[1, 1, 0, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1, 0]])
COS, SIN = np.cos(noise(12, 8)), np.sin(noise(12, 8))
POSITIONS = np.int64([[5, 0, 2], [1, 11, 3]])
TWO = {"num_heads": 2}


def grouped(batch=1, new=3, past=4, ends=None, total=None, is_packed=False, rest=(), **options):
    """Four heads of 16 over two."""
    ends, qkv = L(ends or [past + new] * batch), noise(batch, new, 128)
    parts = [qkv, None, None] if is_packed else np.split(qkv, [64, 96], 2)
    caches = [None, None] if past is None else noise(2, batch, 2, past, 16)
    inputs = [*parts, *caches, ends - 1, L(total or ends.max()), *rest]
    return "GroupQueryAttention", inputs, {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **options}


CASES = [
    ("Attention", [X, WEIGHTS, BIAS, L([3, 1])], TWO),
    ("Attention", [X, WEIGHTS, BIAS, L([3, 2, 1, 0])], {**TWO, "scale": 0.1, "mask_filter_value": -2.0}),
    ("Attention", [X, WEIGHTS, BIAS, KEPT, PAST], {**TWO, "unidirectional": 1, "outputs": 2}),
    ("Attention", [X, WEIGHTS, BIAS, L(noise(2, 3, 3) > -0.5) | np.eye(3, dtype=L), None, noise(1, 2, 3, 3)],
     {**TWO, "qkv_hidden_sizes": [24, 24, 48]}),
    ("QAttention", [noise(2, 3, 32, dtype=np.uint8), noise(32, 96, dtype=np.int8) // 2, BIAS, F(0.01), F(0.005),
     L([3, 2]),
                    np.uint8(128), np.int8(0)], TWO),
    ("MultiHeadAttention", [X, KEY, VALUE, BIAS, L([5, 2]), noise(2, 1, 3, 5)], TWO),
    ("MultiHeadAttention", [X, KEY[:, :3], VALUE[:, :3], BIAS, KEPT, None, *PAST],
     {**TWO, "unidirectional": 1, "outputs": 3}),
    ("MultiHeadAttention", [X[:, :1], KEY, VALUE], {**TWO, "unidirectional": 1}),
    ("MultiHeadAttention", [X, *PAST, BIAS], TWO),
    ("RotaryEmbedding", [X, POSITIONS, COS, SIN], {}),
    ("RotaryEmbedding", [noise(2, 2, 3, 16), np.int64([4]), COS, SIN], {"interleaved": 1}),
    ("RotaryEmbedding", [X, POSITIONS, COS[:, :4], SIN[:, :4]], {**TWO, "rotary_embedding_dim": 8}),
    grouped(batch=2, past=None, ends=[3, 3], softcap=1.5),
    grouped(is_packed=True, rest=[COS, SIN], do_rotary=1, local_window_size=2),
    grouped(batch=2, new=1, ends=[5, 2], rest=[COS, SIN], do_rotary=1, rotary_interleaved=1, smooth_softmax=1),
    grouped(batch=2, new=1, past=9, ends=[3, 6], scale=0.4),
    grouped(rest=[COS, SIN, POSITIONS[:1], noise(1, 4, 3, 7), noise(4)], do_rotary=1, qk_output=2, outputs=4),
    grouped(rest=[None, None, None, noise(1, 1, 3, 7)], softcap=2.0, qk_output=1, outputs=4),
    grouped(causal=0),
]  # fmt: skip


@pytest.mark.parametrize(("op_type", "inputs", "options"), CASES, ids=[case[0] for case in CASES])
def test_results_agree(op_type, inputs, options, engine):
    assert_agrees(op_type, inputs, engine, domain=DOMAIN, **options)


def test_the_scores_of_multi_head_attention_agree(engine):
    inputs = [X, KEY[:, :3], VALUE[:, :3], None, None, noise(1, 2, 3, 7), *PAST]
    model, feed = model_of("MultiHeadAttention", inputs, domain=DOMAIN, outputs=4, **TWO)
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # ONNX Runtime cannot infer it
    (expected,) = onnx_runtime(model.SerializeToString()).run(["y3"], feed)
    (scores,) = nputwin.InferenceSession(model, engine=engine).run(["y3"], feed)
    np.testing.assert_allclose(scores, expected, atol=1e-5, strict=True)


def test_packed_heads_give_what_onnx_runtime_gives_for_separate_ones(engine):
    parts = [X, KEY[:, :3], VALUE[:, :3]]
    _, (expected,) = both("MultiHeadAttention", [*parts, BIAS], engine, domain=DOMAIN, **TWO)
    packed = np.stack([part.reshape(2, 3, 2, 16) for part in parts], 3)
    for inputs in ([packed, None, None, BIAS], [X, packed[:, :, :, 1:], None, BIAS]):
        (y,) = run("MultiHeadAttention", inputs, engine, domain=DOMAIN, **TWO)
        np.testing.assert_allclose(y, expected, atol=1e-5, strict=True)


def test_a_prompt_padded_on_the_right_agrees_up_to_its_end(engine):
    op_type, inputs, options = grouped(batch=2, past=0, ends=[3, 2], rest=[COS, SIN], do_rotary=1)
    (y, *_), (expected, *_) = both(op_type, inputs, engine, domain=DOMAIN, **options)
    is_token = np.arange(3) < [[3], [2]]
    np.testing.assert_allclose(y[is_token], expected[is_token], atol=1e-5)


def test_one_session_decodes_from_its_own_growing_cache():
    op_type, inputs, options = grouped(past=0, rest=[COS, SIN], do_rotary=1)
    model, feed = model_of(op_type, inputs, domain=DOMAIN, **options)
    ours, theirs = nputwin.InferenceSession(model), onnx_runtime(model.SerializeToString())
    for past in range(3, 8):
        results = ours.run(None, feed)
        for actual, expected in zip(results, theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
        _, feed = model_of(op_type, grouped(new=1, past=past, rest=[COS, SIN])[1])
        feed |= {"x3": results[1], "x4": results[2]}


@pytest.mark.parametrize(
    ("kind", "op_type", "inputs", "options", "fragments"),
    [
        (nputwin.Unsupported, "Attention", [X, WEIGHTS], {**TWO, "do_rotary": 1}, ["do_rotary"]),
        (nputwin.Unsupported, *grouped(sliding_window_cache=1), ["sliding_window_cache"]),
        (nputwin.InvalidInput, "Attention", [X, WEIGHTS, BIAS], {"num_heads": 5}, ["heads", "5"]),
        (nputwin.InvalidInput, "Attention", [X, WEIGHTS, BIAS, L([1, 2, 3])], TWO, ["mask", "[3]"]),
        (nputwin.InvalidInput, "RotaryEmbedding", [X, POSITIONS + 1, COS, SIN], {}, ["index 12"]),
        (nputwin.InvalidInput, *grouped(ends=[9], total=7), ["seqlens_k"]),
    ],
)
def test_what_cannot_run_is_named(kind, op_type, inputs, options, fragments):
    with refusal(kind, "'n'", *fragments):
        run(op_type, inputs, domain=DOMAIN, **options)
