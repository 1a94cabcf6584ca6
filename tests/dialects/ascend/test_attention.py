"""Attention, against PyTorch's own on one unpadded sequence at a time."""

import pytest
import torch
import torch.nn.functional as F

import nputwin
from nputwin import npu
from tests.dialects.ascend.oracles import assert_near, ints, randint, randn
from tests.support import refusal, run_node

pytestmark = pytest.mark.usefixtures("both_engines")
Q, K, V = randn(2, 4, 5, 8), randn(2, 2, 7, 8), randn(2, 2, 7, 8, seed=1)
HEADS = {"num_heads": 4, "num_key_value_heads": 2, "scale_value": 0.25}
MASK = randn(2, 1, 5, 7) > 0.5


def attention(q, k, v, visible=None, shift=None):
    bias = torch.zeros(*q.shape[:-1], k.shape[-2], dtype=torch.double) + (0 if shift is None else shift)
    bias = bias if visible is None else bias.masked_fill(~visible, -torch.inf)
    return F.scaled_dot_product_attention(q.double(), k.double(), v.double(), bias, scale=0.25, enable_gqa=True)


def laid_out(x, layout):
    return x if layout == "BNSD" else x.transpose(1, 2) if layout == "BSND" else x.transpose(1, 2).flatten(2)


def band(mode, queries, keys):
    ones, d = torch.ones(queries, keys, dtype=torch.bool), keys - queries
    return {0: ones, 2: ones.tril(), 3: ones.tril(d), 4: ones.tril(d + 1).triu(d - 2)}[mode]


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [("BSH", torch.float16), ("BSND", torch.bfloat16), ("BNSD", torch.float32), ("BNSD_BSND", torch.float32)],
)
def test_prompt_attention_is_not_causal_by_default(layout, dtype):
    q, k, v = (x.to(dtype) for x in (Q, K, V))
    y = npu.npu_prompt_flash_attention(*(laid_out(x, layout[:4]) for x in (q, k, v)), input_layout=layout, **HEADS)
    assert_near(y, laid_out(attention(q, k, v), layout[-4:]), dtype)


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize(
    "mask", [MASK, MASK[0, 0].to(torch.int8) * -3, F.pad(MASK[:, 0], (0, 2, 0, 1))], ids=["4", "2", "3"]
)
def test_a_nonzero_mask_hides_and_mode_0_adds_the_band(mask, mode):
    shift, visible = randn(1, 4, 5, 7), ~(MASK[0, 0] if mask.ndim == 2 else MASK)
    options = {"atten_mask": mask, "pse_shift": shift, "sparse_mode": mode, "pre_tokens": 2, "next_tokens": 1}
    y = npu.npu_prompt_flash_attention(Q, K, V, input_layout="BNSD", **options, **HEADS)
    assert_near(y, attention(Q, K, V, visible if mode else visible.tril(1).triu(-2), shift))


@pytest.mark.parametrize(
    ("op_type", "queries", "options"),
    [("NPUPromptFlashAttention", 5, {"next_tokens": 65535}), ("NPUIncreFlashAttention", 1, {})],
)
def test_a_mask_may_be_the_fourth_input_of_a_file(op_type, queries, options, engine):
    q, mask = Q[:, :, :queries], MASK[:, :, :queries]
    inputs = {name: x.numpy() for name, x in zip("qkvm", (q, K, V, mask), strict=True)}
    (y,) = run_node(op_type, inputs, engine, domain="npu", input_layout="BNSD", **options, **HEADS)
    assert_near(torch.tensor(y), attention(q, K, V, ~mask))


@pytest.mark.parametrize("mode", [0, 2, 3, 4])
def test_bands_follow_each_sequences_own_lengths_whether_padded_or_packed(mode):
    lengths, v, expected = [(5, 7), (4, 3)], V.clone(), torch.zeros(Q.shape, dtype=torch.double)
    v[1, :, 3:] = torch.nan
    for b, (m, n) in enumerate(lengths):
        expected[b, :, :m] = attention(Q[b, :, :m], K[b, :, :n], V[b, :, :n], band(mode, m, n))
    triangle = torch.ones(2048, 2048, dtype=torch.bool).triu(1) if mode else None
    options = {"atten_mask": triangle, "sparse_mode": mode, "pre_tokens": 2, "next_tokens": 1, **HEADS}
    y = npu.npu_prompt_flash_attention(
        Q, K, v, input_layout="BNSD", actual_seq_lengths=[5, 4], actual_seq_lengths_kv=[7, 3], **options
    )
    assert_near(y, expected)

    def joined(x, side):
        return torch.cat([x[b, :, : pair[side]] for b, pair in enumerate(lengths)], 1).transpose(0, 1)

    ends = {"actual_seq_lengths": [5, 9], "actual_seq_lengths_kv": [7, 10]}
    y = npu.npu_prompt_flash_attention(joined(Q, 0), joined(K, 1), joined(V, 1), input_layout="TND", **ends, **options)
    assert_near(y, joined(expected, 0))


def test_one_length_serves_every_batch_and_a_hidden_row_is_zeros():
    mask = torch.zeros(5, 7, dtype=torch.bool).index_fill(0, torch.tensor(2), True)
    options = {"atten_mask": mask, "sparse_mode": 1, "actual_seq_lengths_kv": [4], "actual_seq_lengths": []}
    y = npu.npu_prompt_flash_attention(Q, K, V, input_layout="BNSD", **options, **HEADS)
    assert_near(y, attention(Q, K[:, :, :4], V[:, :, :4]).index_fill(2, torch.tensor(2), 0))


STEP = Q[:, :, :1]


def step_attention(k, v, spans):
    return torch.stack([attention(STEP[b], k[b, :, span], v[b, :, span]) for b, span in enumerate(spans)])


@pytest.mark.parametrize(
    ("layout", "mask"), [("BSH", MASK[:, 0, 0]), ("BSND", MASK[:, 0, :1]), ("BNSD", MASK[:, :, :1])]
)
def test_a_step_takes_a_mask_for_each_batch(layout, mask):
    shift = randn(2, 4, 1, 7)
    operands = (laid_out(x, layout) for x in (STEP, K, V))
    y = npu.npu_incre_flash_attention(*operands, atten_mask=mask, pse_shift=shift, input_layout=layout, **HEADS)
    assert_near(y, laid_out(attention(STEP, K, V, ~MASK[:, :, :1], shift), layout))


@pytest.mark.parametrize(
    ("padding", "spans"),
    [(None, [slice(6), slice(2)]), (1, [slice(6), slice(4, 6)]), (-3, [slice(1, 7), slice(5, 7)]),
     (2, [slice(0), slice(3, 5)])],
)  # fmt: skip
def test_a_step_reads_only_the_valid_keys(padding, spans):
    options = {"actual_seq_lengths": [6, 2], "kv_padding_size": padding and torch.tensor([padding])}
    y = npu.npu_incre_flash_attention(STEP, K, V, input_layout="BNSD", **options, **HEADS)
    assert_near(y, step_attention(K, V, spans))


@pytest.mark.parametrize(("layout", "shape"), [("BNSD", (2, 2, 1, 8)), ("BSH", (2, 1, 1, 1))])
def test_a_step_reads_int8_pages(layout, shape):
    pages, table = randint(-128, 128, 2, 5, 2, 4, 8), torch.tensor([[3, 0], [4, -1]], dtype=torch.int32)
    scale, offset = randn(*shape).abs() / 50, randn(*shape, seed=1)
    k, v = ((pages[half][table].transpose(1, 2).flatten(2, 3).double() + offset[half]) * scale[half] for half in (0, 1))
    scale, offset = (x.flatten() if layout == "BSH" else x for x in (scale, offset))
    y = npu.npu_incre_flash_attention(
        *(laid_out(x, layout) for x in (STEP, *pages)), antiquant_scale=scale, antiquant_offset=offset,
        block_table=table, block_size=4, actual_seq_lengths=[7, 3], input_layout=layout, **HEADS,
    )  # fmt: skip
    assert_near(y, laid_out(step_attention(k, v, [slice(7), slice(3)]), layout))


def test_fused_attention_score_merges_batch_and_heads():
    q, k, v, mask = (randn(2, 3, 8, 8, seed=seed, dtype=torch.float16) for seed in range(4))
    y, softmax, kept = npu.npu_fused_attention_score_fwd(q, k, v, mask, 0.25, 1.0)
    assert_near(y, attention(q, k, v, shift=mask).transpose(1, 2).reshape(16, 24), torch.float16)
    assert_near(softmax, (q.double() @ k.double().mT / 4 + mask).softmax(-1), torch.float16)
    assert torch.equal(kept, torch.ones(2, 3, 8, 8, dtype=torch.uint8))
    assert torch.equal(npu.npu_fused_attention_score(q, k, v, mask, 0.25, 1.0), y)


@pytest.mark.parametrize("use_float", [True, False])
def test_multi_head_attention_is_pytorchs(use_float):
    inputs = [randn(2, length, 12, seed=seed).half() for seed, length in enumerate((3, 4, 4))]
    weights, biases, mask = (randn(4, 12, 12) / 4).half(), randn(4, 12).half(), randn(2, 2, 3, 4).half()
    expected, softmax = F.multi_head_attention_forward(
        *(x.transpose(0, 1).double() for x in inputs), 12, 2, weights[:3].flatten(0, 1).double(),
        biases[:3].flatten().double(), None, None, False, 0, weights[3].double(), biases[3].double(),
        attn_mask=mask.flatten(0, 1).double(), average_attn_weights=False,
    )  # fmt: skip
    rows = [x.flatten(0, 1) for x in inputs]
    y, kept, q, k, v, scores, probs, context = npu.npu_multi_head_attention(
        *rows, *weights[:3], mask, weights[3], *biases, None, 2, 6, 4, 3, 0.0, use_float
    )
    assert_near(y, expected.transpose(0, 1).flatten(0, 1), torch.float16)
    assert_near(scores, softmax, torch.float32 if use_float else torch.float16)
    assert_near(probs, softmax, torch.float16)
    for actual, x, weight, bias, factor in zip((q, k, v), inputs, weights, biases, (6**-0.5, 1, 1), strict=False):
        heads = F.linear(x.double(), weight.double(), bias.double()).unflatten(2, (2, 6)).transpose(1, 2)
        assert_near(actual, heads * factor, torch.float16)
    assert_near(context, (softmax @ heads).transpose(1, 2).reshape(6, 12), torch.float16)
    assert kept.tolist() == [255] * 6


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"sparse_mode": 5}, ["sparse_mode", "5"]),
        ({"input_layout": "SBH"}, ["input_layout", "'SBH'"]),
        ({"num_key_value_heads": 3}, ["divide", "3"]),
        ({"num_key_value_heads": 0}, ["key must be [B, N, S, D]", "float32[2, 2, 7, 8]"]),
        ({"quant_scale2": torch.ones(1)}, ["quant_scale2 is refused"]),
        ({"atten_mask": MASK.float()}, ["atten_mask must be bool"]),
        ({"atten_mask": MASK[..., :6]}, ["atten_mask must cover"]),
        ({"actual_seq_lengths_kv": [8, 1]}, ["actual_seq_lengths_kv must be from 0"]),
    ],
)
def test_prompt_attention_names_what_it_refuses(options, fragments):
    with refusal(nputwin.Error, *fragments):
        npu.npu_prompt_flash_attention(Q, K, V, **{"input_layout": "BNSD", **HEADS, **options})


def test_the_other_attentions_name_what_they_refuse():
    paged = {"block_table": ints(0, 2)[:, None], "block_size": 7, "input_layout": "BNSD", **HEADS}
    with refusal(nputwin.Error, "block_table must name pages"):
        npu.npu_incre_flash_attention(STEP, K, V, actual_seq_lengths=[1], **paged)
    with refusal(nputwin.Error, "block_table needs actual_seq_lengths"):
        npu.npu_incre_flash_attention(STEP, K, V, **paged)
    with refusal(nputwin.Error, "one step"):
        npu.npu_incre_flash_attention(Q, K, V, input_layout="BNSD", **HEADS)
    with refusal(nputwin.Error, "keep_prob", "0.5"):
        npu.npu_fused_attention_score(Q, Q, Q, Q, 1, 0.5)
    with refusal(nputwin.Error, "key_transpose"):
        npu.npu_fused_attention_score(Q, Q, Q, Q, 1, 1, key_transpose=True)
    with refusal(nputwin.Error, "dropout_prob"):
        npu.npu_multi_head_attention(*[Q[0, 0]] * 8, *[None] * 5, 1, 8, 5, 5, 0.5, True)
