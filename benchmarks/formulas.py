"""Ascend's memory-bound operators: each call, its formula in PyTorch, and inputs of a language model's size."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.operators import masked_softmax_in_torch, swiglu_quant_in_torch, swiglu_quant_inputs
from nputwin import npu

F = torch.nn.functional

TOKENS = WIDTH = 4096
ROUTED, EXPERTS, CHOSEN, GROUPS, KEPT_GROUPS = 512, 256, 8, 8, 4
"""DeepSeek-V3's routing, of so many tokens that there are `TOKENS` rows once each is copied for its experts."""


class Operator(NamedTuple):
    function: Callable[..., object]
    formula: Callable[..., object]
    """It gives every output that the function does."""
    inputs: Callable[[], list[Tensor]]


def halves(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).half()


def _rows(count: int = 1, vectors: int = 0) -> list[Tensor]:
    return [*halves(count, TOKENS, WIDTH), *halves(vectors, WIDTH)]


def _steps(*shape: int) -> Tensor:
    return halves(*shape).float().abs() / 50 + 0.02


def _shuffled(rows: int) -> Tensor:
    """Each row has every expert once, so that no two scores are equal."""
    return torch.rand(rows, EXPERTS, generator=torch.Generator().manual_seed(0)).argsort(-1)


def _scores() -> Tensor:
    return (_shuffled(TOKENS) / 64 - 2).half()


def _choices() -> Tensor:
    return _shuffled(ROUTED)[:, :CHOSEN].int()


def _places(rows: int) -> Tensor:
    return torch.arange(CHOSEN * rows, dtype=torch.int32).reshape(CHOSEN, rows).T.contiguous()


def _norm(x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    rstd = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
    return x * rstd * gamma, rstd


def _rms_norm(x: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    y, rstd = _norm(x, gamma)
    return y.half(), rstd


def _codes(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127).to(torch.int8)


def _by_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return _codes(x / scale), scale[..., 0]


def _norm_quant(x1: Tensor, x2: Tensor, gamma: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
    y = _codes(_norm(x1 + x2, gamma)[0] / scales)
    return y, torch.zeros_like(y), x1 + x2


def _norm_dynamic_quant(x1: Tensor, x2: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    y, scale = _by_rows(_norm(x1 + x2, gamma)[0])
    return y, y.new_zeros(()), x1 + x2, scale, scale.new_zeros(())


def _deep_norm(x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor) -> tuple[Tensor, ...]:
    y, mean, rstd = torch.native_layer_norm(0.3 * x.float() + gx, [WIDTH], gamma.float(), beta.float(), 1e-6)
    return mean, rstd, y.half()


def _swiglu(x: Tensor) -> Tensor:
    a, b = x.float().chunk(2, -1)
    return F.silu(a) * b


def _geglu(x: Tensor) -> tuple[Tensor, ...]:
    a, b = x.float().chunk(2, -1)
    gate = F.gelu(b, approximate="tanh")
    return (a * gate).half(), gate.half()


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.float().chunk(2, -1)
    return (x.float() * cos + torch.cat([-b, a], -1) * sin).half()


def _asymmetric(x: Tensor) -> tuple[Tensor, ...]:
    top = x.float().amax(-1, keepdim=True)
    scale = (top - x.float().amin(-1, keepdim=True)) / 255
    offset = 127 - top / scale
    return _codes(x / scale + offset), scale[:, 0], offset[:, 0]


def _group_quant(x: Tensor, scale: Tensor, ends: Tensor) -> Tensor:
    return _codes(x * scale[(torch.arange(len(x))[:, None] >= ends).sum(-1)])


def _swiglu_quant(x: Tensor, smooth: Tensor) -> tuple[Tensor, ...]:
    y, scale = _by_rows(_swiglu(x) * smooth)
    return y, 1 / scale


def _blocks(x: Tensor, largest_exponent: int) -> tuple[Tensor, Tensor]:
    """Each block of 32 over its power of two, and the codes of those powers in pairs."""
    blocks = x.float().unflatten(-1, (-1, 32))
    codes = ((blocks.abs().amax(-1, keepdim=True).view(torch.int32) >> 23) - largest_exponent).clamp(min=0)
    return (blocks / (codes << 23).view(torch.float32)).flatten(-2), codes.to(torch.uint8).reshape(len(x), -1, 2)


def _mx_fp8(x: Tensor) -> tuple[Tensor, ...]:
    y, scales = _blocks(x, 8)
    return y.clamp(-448, 448).to(torch.float8_e4m3fn), scales


def _mx_fp4(x: Tensor) -> tuple[Tensor, ...]:
    y, scales = _blocks(x, 2)
    size = y.abs()
    codes = torch.where(size < 2, (2 * size).round(), torch.where(size < 4, size.round() + 2, (size / 2).round() + 4))
    codes = (codes.clamp(max=7) + 8 * (y.view(torch.int32) < 0)).to(torch.uint8)
    return codes[:, ::2] | (codes[:, 1::2] << 4), scales


def _top_k_softmax(x: Tensor) -> tuple[Tensor, ...]:
    weights, experts = x.float().softmax(-1).topk(CHOSEN)
    return weights.half(), experts.int(), _places(len(x))


def _grouped_top_k(x: Tensor) -> tuple[Tensor, ...]:
    chances = x.float().sigmoid()
    groups = chances.unflatten(-1, (GROUPS, -1))
    leaders = groups.amax(-1).topk(KEPT_GROUPS).indices
    kept = (leaders[:, None] == torch.arange(GROUPS)[:, None]).any(-1, keepdim=True)
    weights, experts = torch.where(kept, groups, -torch.inf).flatten(1).topk(CHOSEN)
    return (weights / weights.sum(-1, keepdim=True)).half(), experts.int(), chances


def _inverse(order: Tensor) -> Tensor:
    return torch.empty(len(order), dtype=torch.int32).scatter(0, order, torch.arange(len(order), dtype=torch.int32))


def _routed(x: Tensor, places: Tensor, choices: Tensor) -> tuple[Tensor, ...]:
    experts, order = choices.flatten().sort(stable=True)
    sources = places.flatten()[order].long()
    return x[sources % len(x)], _inverse(sources), experts


def _routed_v2(x: Tensor, choices: Tensor, quantises: bool) -> tuple[Tensor, ...]:
    order = choices.flatten().argsort(stable=True)
    counts = torch.zeros(EXPERTS, dtype=torch.int64).index_add(0, choices.flatten(), torch.ones_like(order))
    rows = x[order // CHOSEN]
    rows, scales = _by_rows(rows) if quantises else (rows, torch.zeros(len(rows)))
    return rows, _inverse(order), counts, scales


def _routing_v2(quantises: bool) -> Operator:
    counting = {"expert_num": EXPERTS, "expert_tokens_num_flag": True, "expert_tokens_num_type": 1}
    return Operator(
        partial(npu.npu_moe_init_routing_v2, quant_mode=1 if quantises else -1, **counting),
        lambda x, choices: _routed_v2(x, choices, quantises),
        lambda: [halves(ROUTED, WIDTH), _choices()],
    )


def _merged(rows: Tensor, skip: Tensor, scales: Tensor, places: Tensor) -> Tensor:
    return (skip + (rows[places.reshape(CHOSEN, -1).T].float() * scales[..., None]).sum(1)).half()


OPERATORS = {
    "RmsNorm": Operator(npu.npu_rms_norm, _rms_norm, partial(_rows, 1, 1)),
    "AddRmsNorm": Operator(npu.npu_add_rms_norm, lambda x, y, g: (*_rms_norm(x + y, g), x + y), partial(_rows, 2, 1)),
    "AddRmsNormQuant": Operator(
        partial(npu.npu_add_rms_norm_quant, zero_points1=None), _norm_quant, lambda: [*_rows(2, 1), _steps(WIDTH)]
    ),
    "AddRmsNormDynamicQuant": Operator(npu.npu_add_rms_norm_dynamic_quant, _norm_dynamic_quant, partial(_rows, 2, 1)),
    "DeepNorm": Operator(npu.npu_deep_norm, _deep_norm, partial(_rows, 2, 2)),
    "SwiGlu": Operator(npu.npu_swiglu, lambda x: _swiglu(x).half(), _rows),
    "GeGlu": Operator(npu.npu_geglu, _geglu, _rows),
    "Gelu": Operator(npu.npu_gelu, lambda x: F.gelu(x), _rows),
    "FastGelu": Operator(npu.npu_fast_gelu, lambda x: (x.float() * torch.sigmoid(1.702 * x.float())).half(), _rows),
    "RotaryMul": Operator(
        npu.npu_rotary_mul, _rotated, lambda: [halves(1, TOKENS, 32, 128), *halves(2, 1, TOKENS, 1, 128)]
    ),
    "ScaledMaskedSoftmax": Operator(
        partial(npu.npu_scaled_masked_softmax, scale=0.125),
        masked_softmax_in_torch,
        lambda: [8 * halves(1, 16, 1024, 1024), torch.ones(1, 1, 1024, 1024, dtype=torch.bool).triu(1)],
    ),
    "DynamicQuant": Operator(npu.npu_dynamic_quant, _by_rows, _rows),
    "DynamicQuantAsymmetric": Operator(npu.npu_dynamic_quant_asymmetric, _asymmetric, _rows),
    "Quantize": Operator(
        partial(npu.npu_quantize, zero_points=None, dtype=torch.int8),
        lambda x, scales: _codes(x / scales),
        lambda: [*_rows(), _steps(WIDTH)],
    ),
    "AntiQuant": Operator(
        npu.npu_anti_quant, lambda x, scale: (x * scale).half(), lambda: [_codes(40 * _rows()[0]), _steps(WIDTH)]
    ),
    "GroupQuant": Operator(
        npu.npu_group_quant,
        _group_quant,
        lambda: [*_rows(), 1 / _steps(GROUPS, WIDTH), torch.arange(1, GROUPS + 1) * (TOKENS // GROUPS)],
    ),
    "SwiGluQuant": Operator(
        lambda x, smooth: npu.npu_swiglu_quant(x, smooth_scales=smooth, activate_left=True, quant_mode=1),
        _swiglu_quant,
        lambda: [*_rows(), _steps(1, WIDTH // 2)],
    ),
    "DequantSwigluQuant": Operator(
        lambda x, weight, row, smooth: npu.npu_dequant_swiglu_quant(
            x, weight_scale=weight, activation_scale=row, quant_scale=smooth, quant_mode=1
        ),
        swiglu_quant_in_torch,
        lambda: list(map(torch.from_numpy, swiglu_quant_inputs(TOKENS, WIDTH))),
    ),
    "DynamicMxQuantFp8": Operator(partial(npu.npu_dynamic_mx_quant, dst_type=torch.float8_e4m3fn), _mx_fp8, _rows),
    "DynamicMxQuantFp4": Operator(npu.npu_dynamic_mx_quant, _mx_fp4, _rows),
    "MoeGatingTopKSoftmax": Operator(
        partial(npu.npu_moe_gating_top_k_softmax, k=CHOSEN), _top_k_softmax, lambda: [_scores()]
    ),
    "MoeGatingTopK": Operator(
        partial(npu.npu_moe_gating_top_k, k=CHOSEN, k_group=KEPT_GROUPS, group_count=GROUPS, norm_type=1),
        _grouped_top_k,
        lambda: [_scores()],
    ),
    "MoeInitRouting": Operator(
        partial(npu.npu_moe_init_routing, active_num=ROUTED),
        _routed,
        lambda: [halves(ROUTED, WIDTH), _places(ROUTED), _choices()],
    ),
    "MoeInitRoutingV2": _routing_v2(quantises=False),
    "MoeInitRoutingV2Quant": _routing_v2(quantises=True),
    "MoeComputeExpertTokens": Operator(
        partial(npu.npu_moe_compute_expert_tokens, num_expert=EXPERTS),
        lambda experts: torch.searchsorted(experts, torch.arange(EXPERTS), right=True, out_int32=True),
        lambda: [_shuffled(TOKENS)[:, :CHOSEN].flatten().sort().values.int()],
    ),
    "MoeFinalizeRouting": Operator(
        lambda rows, skip, scales, places: npu.npu_moe_finalize_routing(rows, skip, None, None, scales, places, None),
        _merged,
        lambda: [*_rows(), halves(ROUTED, WIDTH), halves(ROUTED, CHOSEN), _inverse(_choices().flatten().argsort())],
    ),
}
