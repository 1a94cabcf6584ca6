"""No attention operator writes out its scores or a mask whole. Plans are measured, not compiled or run."""

import numpy as np
import pytest

import nputwin
from nputwin.runtime.cpu import bound, engine
from tests.support import one_node

pytestmark = pytest.mark.cpu_only

B, N, D = 2, 4, 32


def blank(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def laid_out(layout, heads, n, batch=B):
    shapes = {"BSH": (batch, n, heads * D), "BSND": (batch, n, heads, D), "BNSD": (batch, heads, n, D)}
    return blank(*{**shapes, "TND": (n, heads, D)}[layout.split("_")[0]])


def operands(layout, n, key_heads, batch=B):
    return {name: laid_out(layout, heads, n, batch) for name, heads in (("q", N), ("k", key_heads), ("v", key_heads))}


def prompt(n, key_heads, layout="BNSD", mode=0, mask=None, shift=False, lengths=False, batch=B):
    ends = np.full(batch, n) if lengths or layout == "TND" else None
    inputs = {
        **operands(layout, n, key_heads, batch),
        "shift": blank(1, N, n, n) if shift else None,
        "mask": mask and blank(n, n, dtype=mask),
        "queries": ends,
        "keys": ends,
    }
    options = {"num_heads": N, "num_key_value_heads": key_heads, "input_layout": layout, "sparse_mode": mode}
    return "NPUPromptFlashAttention", "npu", inputs, options


def incremental(n, key_heads, layout):
    inputs = {
        **operands(layout, n, key_heads),
        "q": laid_out(layout, N, 1),
        "shift": None,
        "mask": blank(B, n, dtype=bool),
        "lengths": np.full(B, n),
    }
    options = {"num_heads": N, "num_key_value_heads": key_heads, "input_layout": layout}
    return "NPUIncreFlashAttention", "npu", inputs, options


def fused_score(n, _):
    return "NPUFusedAttentionScore", "npu", {**operands("BNSD", n, N), "mask": blank(B, 1, n, n)}, {"scale": 0.1}


def projected(n, _):
    inputs = {name: blank(B * n, N * D) for name in "qkv"} | {name: blank(N * D, N * D) for name in "abc"}
    inputs |= {"mask": blank(B, 1, n, n), "out": blank(N * D, N * D)}
    options = {"attn_head_num": N, "attn_dim_per_head": D, "src_len": n, "tgt_len": n}
    return "NPUMultiHeadAttention", "npu", inputs, options


def standard(n, key_heads, layout="BNSD", mask=None, short=0, past=False, lengths=False, batch=B, **options):
    cache = blank(batch, key_heads, n // 2, D) if past else None
    inputs = {
        **operands(layout, n, key_heads, batch),
        "mask": mask and blank(n, n + past * n // 2 - short, dtype=mask),
        "past_key": cache,
        "past_value": cache,
        "lengths": np.full(batch, n) if lengths else None,
    }
    heads = {"q_num_heads": N, "kv_num_heads": key_heads} if layout == "BSH" else {}
    return "Attention", "", inputs, options | heads


def microsoft(n, _, op_type, mask=None, bias=False, **options):
    shapes = {"ends": (B,), "ends and starts": (2 * B,), "keys": (B, n), "pairs": (B, n, n)}
    mask, bias = mask and blank(*shapes[mask], dtype=np.int32), blank(1, N, n, n) if bias else None
    if op_type == "Attention":
        inputs = {"x": blank(B, n, 8), "w": blank(8, 3 * N * D), "b": blank(3 * N * D), "mask": mask, "past": None}
    else:
        inputs = {**operands("BSH", n, N), "b": None, "mask": mask}
    return op_type, "com.microsoft", inputs | {"bias": bias}, options | {"num_heads": N}


def grouped(n, key_heads, sink=False, batch=B, **options):
    inputs = {**operands("BSH", n, key_heads, batch), "past_key": None, "past_value": None}
    inputs |= {"last": np.full(batch, n - 1, np.int32), "total": np.array(n, np.int32)}
    inputs |= dict.fromkeys(["cos", "sin", "positions", "bias"]) | {"sink": blank(N) if sink else None}
    return "GroupQueryAttention", "com.microsoft", inputs, options | {"num_heads": N, "kv_num_heads": key_heads}


LAYOUTS = ("BSH", "BSND", "BNSD")
WITH_KEY_HEADS = [
    *((prompt, {"layout": x, "mode": mode}) for x in (*LAYOUTS, "BNSD_BSND", "TND") for mode in (0, 3, 4)),
    *((prompt, {"mode": mode, "mask": bool, "lengths": x}) for mode in range(5) for x in (False, True)),
    (prompt, {"layout": "BSH", "mask": np.int8}),
    (prompt, {"mask": np.uint8, "shift": True, "mode": 1}),
    (prompt, {"shift": True, "mode": 2}),
    (prompt, {"mode": 4, "lengths": True, "batch": 1}),
    *((incremental, {"layout": x}) for x in LAYOUTS),
    *((standard, {"layout": x, "is_causal": causal}) for x in ("BSH", "BNSD") for causal in (0, 1)),
    *((standard, {"mask": dtype, "short": short}) for dtype in (bool, np.float16) for short in (0, 3)),
    (standard, {"mask": np.float16, "past": True, "is_causal": 1, "softcap": 30.0}),
    (standard, {"lengths": True, "is_causal": 1, "left_window_size": 100}),
    (standard, {"lengths": True, "left_window_size": 100, "right_window_size": 7, "batch": 1}),
    (standard, {"softmax_precision": 10, "is_causal": 1}),
    (grouped, {}),
    (grouped, {"local_window_size": 100, "softcap": 30.0, "batch": 1}),
    (grouped, {"sink": True}),
]
WITHOUT = [
    (fused_score, {}),
    (projected, {}),
    *(
        (microsoft, {"op_type": op_type, **options})
        for op_type in ("Attention", "MultiHeadAttention")
        for options in (
            {"unidirectional": 1},
            {"mask": "ends", "unidirectional": 1},
            {"mask": "ends and starts"},
            {"mask": "keys", "bias": True},
            {"mask": "pairs"},
        )
    ),
]
DECLARED = ("fixed", "named", "unknown")
# Each case is tried with and without grouped heads, while the other choices take turns.
CASES = [
    (*case, heads, DECLARED[(number + heads) % 3])
    for number, case in enumerate(WITH_KEY_HEADS)
    for heads in (N, 2 - number % 2)
] + [(*case, N, DECLARED[number % 3]) for number, case in enumerate(WITHOUT)]


def planned_bytes(case, declared, monkeypatch):
    op_type, domain, inputs, attributes = case
    given = {name: x for name, x in inputs.items() if x is not None}
    fixed = {name: x.shape for name, x in given.items()}
    # As exports declare them: the batch and the lengths are named, and the rest are numbers.
    named = {name: ["batch" if (axis, n) == (0, B) else f"n{n}" if n > 512 else n for axis, n in enumerate(shape)]
             for name, shape in fixed.items()}  # fmt: skip
    shapes = {"fixed": fixed, "named": named, "unknown": None}[declared]
    model, feed = one_node(op_type, inputs, domain=domain, opset=25, shapes=shapes, **attributes)
    sizes = []
    monkeypatch.setattr(engine, "start_compiling", lambda routine, target: "")
    monkeypatch.setattr(engine, "finished_code", lambda key: b"")
    monkeypatch.setattr(bound, "load", lambda *arguments: 0)
    monkeypatch.setattr(bound, "require_memory", sizes.append)
    nputwin.InferenceSession(model, threads=1).explain(feed)
    (size,) = sizes
    return size


@pytest.mark.parametrize(("make", "options", "key_heads", "declared"), CASES)
def test_twice_the_length_takes_twice_the_memory(make, options, key_heads, declared, monkeypatch):
    short, long = (planned_bytes(make(n, key_heads, **options), declared, monkeypatch) for n in (4096, 8192))
    assert long < 2.1 * short  # blocks of queries are rounded up
