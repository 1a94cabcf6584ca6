"""Attention over packed and paged keys, caches, and the other serving functions, against PyTorch."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import nputwin
from nputwin import npu
from tests.support import refusal

HEADS, KEY_HEADS, DEPTH, PAGE = 4, 2, 16, 8
TRIANGLE = torch.ones(64, 64, dtype=torch.bool).triu(1)


def close(found, expected, tolerance=2e-5):
    torch.testing.assert_close(found.float(), expected.float(), atol=tolerance, rtol=tolerance)


def attend(q, k, v, scale=0.25, is_causal=False, bias=0, sink=None):
    """For one sequence `[S, N, D]`: the result, and each row's scores."""
    k, v = (x.repeat_interleave(len(q[0]) // len(x[0]), 1) for x in (k, v))
    scores = torch.einsum("qnd,knd->nqk", q, k) * scale + bias
    if is_causal:
        scores = scores.masked_fill(torch.ones(len(q), len(k)).triu(len(k) - len(q) + 1).bool(), -torch.inf)
    if sink is not None:
        scores = torch.cat([scores, sink[:, None, None].expand(-1, len(q), 1)], -1)
    return torch.einsum("nqk,knd->qnd", scores.softmax(-1)[..., : len(k)], v), scores.transpose(0, 1)


def sequences(lengths, heads, depth=DEPTH):
    return [torch.randn(length, heads, depth) for length in lengths]


def ends(lengths):
    return list(itertools.accumulate(lengths))


def paged(parts):
    """A cache `[P, S, N, D]` with NaN wherever no token lies, and its table."""
    table = torch.randperm(4 * len(parts), generator=torch.Generator().manual_seed(0)).reshape(len(parts), 4)
    cache = torch.full((table.numel(), PAGE, *parts[0].shape[1:]), torch.nan)
    for row, part in zip(table, parts, strict=True):
        place = torch.arange(len(part))
        cache[row[place // PAGE], place % PAGE] = part
    return cache, table.int()


@pytest.mark.parametrize("layout", ["BSH", "SBH", "BSND", "BNSD"])
def test_fusion_attention_scales_its_bias_and_gives_each_rows_statistics(layout):
    q, k, v, pse = *(sequences([5, 5], n) for n in (HEADS, KEY_HEADS, KEY_HEADS)), torch.randn(1, HEADS, 5, 5)

    def laid_out(parts):
        x = torch.stack(parts).permute(*map("BSND".index, layout.replace("H", "ND")))
        return x.flatten(2) if "H" in layout else x

    found = npu.npu_fusion_attention(*map(laid_out, (q, k, v)), HEADS, layout, pse, None, TRIANGLE, 0.25, sparse_mode=3)
    y, scores = zip(*(attend(*x, is_causal=True, bias=pse[0] / 4) for x in zip(q, k, v, strict=True)), strict=True)
    scores = torch.stack(scores).transpose(1, 2)
    close(found[0], laid_out(y))
    close(found[1][..., 7], scores.amax(-1))
    close(found[1][..., 0] + found[2][..., 3].log(), scores.logsumexp(-1))


@pytest.mark.parametrize(("mode", "mask"), [(3, TRIANGLE), (3, None), (0, TRIANGLE)])
def test_fusion_attention_keeps_packed_sequences_apart(mode, mask):
    lengths, sink = [3, 1, 6], torch.randn(HEADS)
    q, k, v = (sequences(lengths, n) for n in (HEADS, KEY_HEADS, KEY_HEADS))
    options = {"actual_seq_qlen": ends(lengths), "actual_seq_kvlen": ends(lengths), "sparse_mode": mode, "sink": sink}
    found = npu.npu_fusion_attention(*map(torch.cat, (q, k, v)), HEADS, "TND", atten_mask=mask, scale=0.25, **options)
    y, scores = zip(
        *(attend(*x, is_causal=mask is not None, sink=sink) for x in zip(q, k, v, strict=True)), strict=True
    )
    close(found[0], torch.cat(y))
    close(found[1][..., 0].flatten(), torch.cat([x.amax(-1).T.flatten() for x in scores]))


@pytest.mark.parametrize("form", ["flat", "by head", "fractal"])
def test_serving_attention_reads_only_the_filled_part_of_its_pages(form):
    new, lengths = [2, 1, 5], [11, 1, 24]
    q, k, v = sequences(new, HEADS, 32), sequences(lengths, KEY_HEADS, 32), sequences(lengths, KEY_HEADS, 32)
    shaped = {
        "flat": lambda x: x.flatten(2),
        "by head": lambda x: x.transpose(1, 2),
        "fractal": lambda x: x.unflatten(3, (2, 16)).permute(0, 2, 3, 1, 4),
    }[form]
    found, lse = npu.npu_fused_infer_attention_score(
        *(torch.cat(q), shaped(paged(k)[0]), shaped(paged(v)[0])),
        actual_seq_lengths=ends(new),
        actual_seq_lengths_kv=lengths,
        block_table=paged(k)[1],
        num_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        scale=0.25,
        block_size=PAGE,
        input_layout="TND",
        atten_mask=TRIANGLE,
        sparse_mode=3,
        softmax_lse_flag=True,
    )
    y, scores = zip(*(attend(*x, is_causal=True) for x in zip(q, k, v, strict=True)), strict=True)
    close(found, torch.cat(y))
    close(lse[..., 0], torch.cat([x.logsumexp(-1) for x in scores]))


def test_latent_attention_joins_rotary_channels_and_takes_int8_values():
    lengths, scale = [9, 3], torch.rand(1, 12) / 50
    q, k = sequences([1, 1], HEADS, 20), sequences(lengths, 1, 20)
    v = [torch.randint(-128, 128, (length, 1, 12)).float() for length in lengths]
    queries, (keys, table) = torch.stack(q).transpose(1, 2), paged(k)
    found, _ = npu.npu_fused_infer_attention_score_v2(
        *(queries[..., :12], keys[..., 0, :12], paged(v)[0][:, :, 0].nan_to_num().char()),
        query_rope=queries[..., 12:],
        key_rope=keys[..., 0, 12:],
        dequant_scale_value=scale,
        num_query_heads=HEADS,
        num_key_value_heads=1,
        softmax_scale=0.25,
        input_layout="BNSD_NBSD",
        block_table=table,
        block_size=PAGE,
        actual_seq_kvlen=lengths,
    )
    close(found, torch.stack([attend(a, b, c * scale)[0] for a, b, c in zip(q, k, v, strict=True)]).permute(2, 0, 1, 3))


def test_the_functions_of_atb_write_their_results_into_out():
    lengths = [9, 3]
    q, k, v = sequences(lengths, HEADS), sequences(lengths, KEY_HEADS), sequences(lengths, KEY_HEADS)
    expected, out = [attend(*x)[0] for x in zip(q, k, v, strict=True)], torch.empty(12, HEADS, DEPTH)
    npu._npu_flash_attention_unpad(*map(torch.cat, (q, k, v)), torch.tensor(lengths), 0.25, HEADS, KEY_HEADS, out)
    close(out, torch.cat(expected))
    last, (keys, table) = torch.stack([x[-1] for x in q]), paged(k)
    npu._npu_paged_attention(last, keys, paged(v)[0], KEY_HEADS, HEADS, 0.25, table, torch.tensor(lengths), out[:2])
    close(out[:2], torch.stack([y[-1] for y in expected]))


def test_attention_over_parts_of_the_keys_joins_to_that_over_all():
    (q,), (k, v) = sequences([3], 1), sequences([10, 10], 1)
    parts = [attend(q, k[part], v[part]) for part in (slice(4), slice(4, None))]
    y, lse = npu.npu_attention_update([s.logsumexp(-1)[:, 0] for _, s in parts], [y[:, 0] for y, _ in parts], 1)
    close(y, attend(q, k, v)[0][:, 0])
    close(lse, attend(q, k, v)[1].logsumexp(-1)[:, 0])


def test_what_is_scattered_into_pages_is_gathered_back():
    lengths = [11, 4]
    k = sequences(lengths, KEY_HEADS)
    expected, table = paged(k)
    slots = torch.cat(
        [row[torch.arange(n) // PAGE] * PAGE + torch.arange(n) % PAGE for row, n in zip(table, lengths, strict=True)]
    )
    tokens, slots = torch.cat([*k, k[0][:1]]), F.pad(slots, (0, 1), value=-1)
    keys, values, fractal = torch.zeros_like(expected), torch.zeros_like(expected), torch.zeros(2, 8, 4, PAGE, 8)
    npu.npu_scatter_pa_kv_cache(tokens, -tokens, keys, values, slots, cache_mode="Norm")
    npu._npu_reshape_and_cache(tokens, tokens, *fractal, slots)
    assert torch.equal(keys, expected.nan_to_num()) and torch.equal(fractal[1].transpose(1, 2).reshape_as(keys), keys)
    found = torch.ones(2, 16, KEY_HEADS, DEPTH)
    npu.npu_gather_pa_kv_cache(keys, values, table, torch.tensor(lengths), *found)
    assert torch.equal(found[1, :15], -tokens[:15]) and found[0, 15].eq(1).all()
    with refusal(nputwin.InvalidInput, "inside the cache"):
        npu.npu_scatter_pa_cache(tokens, slots + 60, key_cache=keys)


def turned(x, angles):
    """Neighbouring channels as complex numbers."""
    return torch.view_as_real(
        torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous()) * torch.polar(angles * 0 + 1, angles)
    )


@pytest.mark.parametrize("mode", ["Norm", "PA", "PA_NZ", "PA_BLK_BNSD"])
def test_a_latent_token_is_normalised_turned_and_cached(mode):
    kv, gamma, angles = torch.randn(2, 1, 3, 32), torch.randn(16), torch.randn(2, 1, 3, 8)
    cos, sin = (x.repeat(1, 1, 1, 2) for x in (angles.cos(), angles.sin()))
    index = {"Norm": [[0, 1, 2]] * 2, "PA_BLK_BNSD": [0, 4]}.get(mode, [0, 1, 2, 4, 5, 6])
    caches = torch.zeros((2, 2, 1, 4, 16) if mode == "Norm" else (2, 2, 4, 1, 16))
    found = npu.npu_kv_rmsnorm_rope_cache(kv, gamma, cos, sin, torch.tensor(index), *caches, cache_mode=mode)
    expected = turned(kv[..., 16:], angles).mT.flatten(-2), F.rms_norm(kv[..., :16], [16], gamma, 1e-5)
    close(npu.npu_interleave_rope(kv[..., 16:], cos, sin), expected[0])
    for cache, part, wanted in zip(caches, found[2:], expected, strict=True):
        slots = cache.reshape(2, 2, 4, 8).transpose(1, 2) if mode == "PA_NZ" else cache
        close(part, wanted)
        close(slots.reshape(2, 4, 16), F.pad(wanted[:, 0], (0, 0, 0, 1)))


def test_rotary_embedding_from_a_table_follows_each_sections_positions():
    angles, positions, x = torch.randn(20, 6), torch.randint(20, (3, 5)), torch.randn(5, 2, 16)
    table = torch.cat([angles.cos(), angles.sin()], 1)
    for mode, rows in (("default", [0, 0, 0, 1, 1, 2]), ("interleave", [0, 1, 2, 0, 1, 0])):
        options = {"mrope_section": [3, 2, 1], "rotary_mode": "interleave", "cache_mode": mode}
        found, _ = npu.npu_mrope(positions, x.flatten(1), x[:, 0], table, 16, **options)
        rotated = turned(x[..., :12], angles[positions[rows].T, range(6)][:, None]).flatten(-2)
        close(found, torch.cat([rotated, x[..., 12:]], -1).flatten(1))
    query, key, chosen = x[..., :12].clone(), x[:, :1, :12].clone(), angles[positions[0]].repeat(1, 2)[:, None]
    expected = npu.npu_rotary_mul(query, chosen.cos(), chosen.sin())
    npu._npu_rotary_embedding(positions[0], query, key, 12, table, True)
    close(query, expected)


def test_tokens_are_sorted_by_expert_and_summed_back():
    tokens, experts, weights = torch.randn(6, 8), torch.randint(4, (6, 2)), torch.rand(6, 2)
    rows, places = npu.npu_moe_token_permute(tokens, experts)
    assert torch.equal(rows, tokens[experts.flatten().argsort(stable=True) // 2])
    close(npu.npu_moe_token_unpermute(rows, places, weights), tokens * weights.sum(1, keepdim=True))


def test_top_k_and_top_p_leave_what_transformers_leaves():
    from transformers import TopKLogitsWarper, TopPLogitsWarper

    logits = torch.randn(3, 50)
    expected = TopPLogitsWarper(0.7)(None, TopKLogitsWarper(9)(None, logits))
    assert torch.equal(npu.npu_top_k_top_p(logits, torch.full([3], 0.7), torch.full([3], 9)), expected)


def test_clipped_swiglu():
    x = 6 * torch.randn(4, 12)
    a, b = x[:, ::2].clamp(max=7), x[:, 1::2].clamp(-7, 7)
    close(npu.npu_clipped_swiglu(x), a * torch.sigmoid(1.702 * a) * (b + 1))


def test_a_transposed_batch_of_products():
    x, weight = torch.randn(5, 4, 8), torch.randn(4, 8, 3)
    expected = torch.einsum("mbk,bkn->mbn", x, weight)
    close(npu.npu_transpose_batchmatmul(x, weight, perm_x1=[1, 0, 2]), expected)
    split = npu.npu_transpose_batchmatmul(x, weight, perm_x1=[1, 0, 2], batch_split_factor=2)
    close(split, expected.reshape(5, 2, 6).transpose(0, 1))


def mx(x, code):
    """Codes, scales, and the values that they stand for."""
    codes, scales = npu.npu_dynamic_mx_quant(x, dst_type=code)
    fp4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
    values = fp4[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).long()] if code == 296 else codes.float()
    return codes, scales, values * (2.0 ** (scales.flatten(-2) - 127.0)).repeat_interleave(32, -1)


@pytest.mark.parametrize(("x_code", "weight_code"), [(292, 292), (296, 296), (292, 296)])
def test_mx_products_take_the_transposed_weights_that_servers_hold(x_code, weight_code):
    (x, x_scale, a), (w, w_scale, b) = mx(torch.randn(6, 128), x_code), mx(torch.randn(2, 64, 128), weight_code)
    w, w_scale, expected = w.transpose(1, 2), w_scale.transpose(1, 2), torch.cat([a[:2] @ b[0].T, a[2:] @ b[1].T])
    options = {"scale_dtype": 293, "output_dtype": torch.float32}
    found = npu.npu_quant_matmul(
        x,
        w[0],
        w_scale[0],
        pertoken_scale=x_scale,
        pertoken_scale_dtype=293,
        x1_dtype=x_code,
        x2_dtype=weight_code,
        group_sizes=[1, 1, 32],
        **options,
    )
    close(found, a @ b[0].T)
    grouped = {"group_list": torch.tensor([2, 6]), "x_dtype": x_code, "weight_dtype": weight_code}
    (found,) = npu.npu_grouped_matmul(
        [x], [w], scale=[w_scale], per_token_scale=[x_scale], split_item=2, group_type=0, **grouped, **options
    )
    close(found, expected)
    found = npu.npu_grouped_matmul_swiglu_quant_v2(x, [w], [w_scale], x_scale, quant_mode=2, quant_dtype=292, **grouped)
    codes, scales = npu.npu_dynamic_mx_quant(F.silu(expected[:, :32]) * expected[:, 32:], dst_type=292)
    assert torch.equal(found[1], scales) and (found[0].float() == codes.float()).float().mean() > 0.98


def test_fp8_rows_and_blocks_multiply_as_their_values_do():
    x, weight = torch.randn(4, 256), torch.randn(256, 128)
    rows, row_scales = npu.npu_dynamic_quant(x, dst_type=torch.float8_e4m3fn)
    assert torch.equal(rows.float(), (x / (x.abs().amax(1, keepdim=True) / 448)).to(torch.float8_e4m3fn).float())
    options = {"pertoken_scale": row_scales, "output_dtype": torch.float32}
    found = npu.npu_quant_matmul(rows, rows.T, row_scales, **options)
    close(found, (rows.float() * row_scales[:, None]) @ (rows.float() * row_scales[:, None]).T, 1e-4)
    a, a_scales = npu.npu_dynamic_block_quant(x, dst_type=torch.float8_e4m3fn)
    b, b_scales = npu.npu_dynamic_block_quant(weight, dst_type=torch.float8_e4m3fn, row_block_size=128)
    close(b_scales, weight.abs().reshape(2, -1).amax(1, keepdim=True) / 448)
    found = npu.npu_quant_matmul(a, b, b_scales, group_sizes=[1, 128, 128], **options | {"pertoken_scale": a_scales})
    close(
        found, (a.float() * a_scales.repeat_interleave(128, 1)) @ (b.float() * b_scales.repeat_interleave(128, 0)), 1e-4
    )


def test_four_bit_activations_meet_packed_weights():
    x, left, right, weight = torch.randn(3, 4, 8), torch.randn(4, 4), torch.randn(8, 8), torch.randint(-8, 8, (16, 32))
    codes, scales = npu.npu_kronecker_quant(x, left, right)
    turned_x = (left @ x @ right).flatten(1)
    close(scales, turned_x.abs().amax(1) / 7)
    packed = npu.npu_convert_weight_to_int4pack(weight.int())
    found = npu.npu_quant_matmul(codes.flatten(1), packed.T, torch.ones(16), output_dtype=torch.int32)
    assert torch.equal(found, (turned_x / scales[:, None]).round().int() @ weight.int().T)


def test_a_norm_and_mx_quantisation_in_one_call_give_the_bits_of_two():
    x, other, gamma = torch.randn(3, 64).half(), torch.randn(3, 64).half(), torch.randn(64).half()
    codes, total, scales, _ = npu.npu_add_rms_norm_dynamic_mx_quant(x, other, gamma)
    expected = npu.npu_dynamic_mx_quant(F.rms_norm((x + other).float(), [64], gamma.float(), 1e-6).half())
    assert torch.equal(total, x + other) and all(map(torch.equal, (codes, scales), expected))
    assert torch.equal(npu.npu_rms_norm_dynamic_mx_quant(total, gamma)[0], codes)


def test_numpy_arrays_are_written_in_place_too_and_dropout_is_refused():
    x = np.zeros((3, 2), np.float32)
    assert npu.npu_scatter_nd_update_(x, np.int64([[1]]), np.ones((1, 2), np.float32)) is x and x.sum(1).tolist() == [
        0,
        2,
        0,
    ]
    with refusal(nputwin.Unsupported, "keep_prob"):
        npu.npu_fusion_attention(x[None], x[None], x[None], 1, "BSH", keep_prob=0.9)
