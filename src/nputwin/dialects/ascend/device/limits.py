"""The limits that only a device has, from CANN's and torch_npu's manuals and CANN's ONNX plug-ins.

nputwin runs a model that breaks them. Each limit asks one question, so that an extent that is symbolic hides no other.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from nputwin.lang.checks import one_of

if TYPE_CHECKING:
    from nputwin.dialects.ascend.device.auditing import Facts

_A2, _950 = "A2, A3", "950"


class Limit(NamedTuple):
    rule: str
    holds: Callable[["Facts"], object]
    chips: str = "all"


def _dtype(name: str, position: int, *allowed: str, chips: str = "all") -> Limit:
    return Limit(f"{name} must be {one_of(allowed)}".replace("'", ""), lambda n: n.dtype(position) in allowed, chips)


def _rank(name: str, position: int, *allowed: int, chips: str = "all") -> Limit:
    return Limit(f"{name} must have rank {one_of(allowed)}", lambda n: n.rank(position) in allowed, chips)


def _at_most(name: str, position: int, axis: int, most: int, chips: str = "all") -> Limit:
    return Limit(f"{name} must be at most {most}", lambda n: n.extent(position, axis) <= most, chips)


def _multiple(name: str, position: int, axis: int, unit: int, chips: str = "all") -> Limit:
    return Limit(f"{name} must be a multiple of {unit}", lambda n: n.extent(position, axis) % unit == 0, chips)


def _ignored(attribute: str, used: float) -> Limit:
    rule = f"CANN's ONNX plug-in ignores {attribute} and uses {used}"
    return Limit(rule, lambda n: math.isclose(n[attribute], used, rel_tol=2**-23))  # files hold float32


def _spelled(op_type: str, wrong: Callable[["Facts"], object]) -> Limit:
    return Limit(f"CANN's ONNX plug-in knows this operator only as {op_type}", lambda n: not wrong(n))


def _activates_last(n: "Facts") -> bool:
    return n["activate_dim"] == -1 or n["activate_dim"] == n.rank(0) - 1


def _is_static_without_scale(n: "Facts") -> bool:
    return n["quant_mode"] == "static" and not n.has(4)


_HALF_OR_SINGLE = ("float16", "float32")

_MASK_FIFTH = Limit(
    "CANN's ONNX plug-in reads the fourth input as pse_shift, so a mask must be the fifth",
    lambda n: not n.has(3) or n.dtype(3) not in ("bool", "int8", "uint8"),
)

_HAS_ROWS = Limit("x must have at least two axes", lambda n: n.rank(0) >= 2)

_SWIGLU_QUANT = [
    Limit("static quantisation needs quant_scale", lambda n: not _is_static_without_scale(n)),
    Limit("dst_type must be 2 (int8)", lambda n: n["dst_type"] == 2, _A2),
    Limit("activate_dim must be the last axis", _activates_last, _A2),
    _rank("x", 0, 2, chips=_A2),
    Limit("x must have from 2 to 8 axes", lambda n: 2 <= n.rank(0) <= 8, _950),
    _dtype("x", 0, "int32", "bfloat16", chips=_A2),
    _multiple("x's last extent", 0, -1, 64, _A2),
    _at_most("x's last extent", 0, -1, 2 * 10496, _A2),
    Limit("group_index must have rank 1", lambda n: not n.has(6) or n.rank(6) == 1, _A2),
    Limit("with groups, x's last extent must be at most 7232", lambda n: not n.has(6) or n.extent(0, -1) <= 7232, _A2),
    Limit("swiglu_mode must be 0 or 1", lambda n: n["swiglu_mode"] in (0, 1), _950),
    Limit(
        "unless activate_dim is last, x's last extent must be at most 5120",
        lambda n: _activates_last(n) or n.extent(0, -1) <= 5120,
        _950,
    ),
]

_GEGLU = [
    _spelled("NPUGeglu", lambda n: n.op_type.endswith("NPUGeGlu")),
    Limit("CANN's ONNX plug-in ignores dim and uses -1", lambda n: n["dim"] == -1 or n["dim"] == n.rank(0) - 1),
    _ignored("approximate", 1),
    _ignored("activate_left", 0),
]

_WEIGHT_QUANT = [
    _spelled("WeightQuantBatchMatmulV2 in the domain npu", lambda n: n.op_type.startswith("npu::NPU")),
    Limit("antiquant_group_size must be a multiple of 32", lambda n: n["antiquant_group_size"] % 32 == 0),
    Limit(
        "antiquant_group_size must be less than x's last extent",
        lambda n: n["antiquant_group_size"] == 0 or n["antiquant_group_size"] < n.extent(0, -1),
    ),
]

LIMITS: dict[str, list[Limit]] = {
    "NPUScaledMaskedSoftmax": [
        _rank("x", 0, 4),
        _rank("mask", 1, 4),
        Limit("mask's last extent must equal x's", lambda n: n.same_extent(0, 1, -1)),
        Limit("mask's last extent but one must equal x's", lambda n: n.same_extent(0, 1, -2)),
        Limit("x's last extent must be from 1 to 4096", lambda n: 1 <= n.extent(0, -1) <= 4096, _A2),
        Limit("x's last extent must be from 1 to 8192", lambda n: 1 <= n.extent(0, -1) <= 8192, _950),
        _multiple("by torch_npu's manual, x's last extent", 0, -1, 32),
        _multiple("by torch_npu's manual, x's last extent but one", 0, -2, 32),
        _at_most("by torch_npu's manual, x's last extent but one", 0, -2, 4096),
        Limit("fixed_triu_mask must be 0", lambda n: n["fixed_triu_mask"] != 1),
    ],
    "DequantSwigluQuant": _SWIGLU_QUANT,
    "NPUDequantSwigluQuant": _SWIGLU_QUANT,
    "SwiGluQuant": [_HAS_ROWS],
    "NPUSwiGluQuant": [_HAS_ROWS],
    "NPURmsNorm": [_ignored("epsilon", 1e-6), _spelled("NPUAddRmsNorm when it has three inputs", lambda n: n.has(2))],
    "NPUAddRmsNorm": [_ignored("epsilon", 1e-6)],
    "NPUGeGlu": _GEGLU,
    "NPUGeglu": _GEGLU[1:],
    "NPURotaryMul": [_rank("x", 0, 3, 4), _at_most("x's last extent", 0, -1, 895)],
    "NPUDropoutWithAddSoftmax": [_ignored("prob", 0)],
    "NPUPromptFlashAttention": [
        _dtype("the query", 0, "float16", "bfloat16", "int8", chips=_A2),
        Limit("num_heads must be at most 256", lambda n: n["num_heads"] <= 256, _A2),
        Limit(
            "at most 64 query heads may share a key head",
            lambda n: n["num_heads"] <= 64 * (n["num_key_value_heads"] or n["num_heads"]),
            _A2,
        ),
        Limit("CANN's ONNX plug-in takes an absent pre_tokens as 0", lambda n: n.is_written("pre_tokens")),
        _MASK_FIFTH,
    ],
    "NPUIncreFlashAttention": [
        Limit(
            "CANN's ONNX plug-in ignores num_key_value_heads and uses num_heads",
            lambda n: n["num_key_value_heads"] in (0, n["num_heads"]),
        ),
        _MASK_FIFTH,
    ],
    "NPUFusedAttentionScore": [_dtype("the query", 0, "float16")],
    "NPUFusedAttentionScoreFwd": [_dtype("the query", 0, "float16")],
    "NPUDynamicQuant": [_ignored("dst_type", 2)],
    "NPUQuantize": [_ignored("div_mode", 1)],
    "NPUWeightQuantBatchMatmulV2": _WEIGHT_QUANT,
    "WeightQuantBatchMatmulV2": _WEIGHT_QUANT[1:],
    "AscendQuant": [Limit("CANN's ONNX plug-in ignores quant_bit", lambda n: n["quant_bit"] == 8)],
    "AscendQuantConv": [Limit("the bias must have rank 1", lambda n: not n.has(2) or n.rank(2) == 1)],
    "NPULstm": [_dtype("x", 0, *_HALF_OR_SINGLE)],
    "NPURoiAlign": [_dtype("x", 0, *_HALF_OR_SINGLE)],
    "NPUDeformableConv2d": [
        Limit("the kernel may have at most 2048 taps", lambda n: math.prod(n["kernel_sizes"]) <= 2048),
        Limit(
            "the taps times the channels of a group must be at most 65535",
            lambda n: math.prod(n["kernel_sizes"]) * n.extent(1, 1) <= 65535,
        ),
    ],
    "NPUGiou": [_dtype("boxes", 0, *_HALF_OR_SINGLE)],
    "NPUCiou": [
        _multiple("the number of boxes", 0, 1, 1024, _950),
        Limit("is_cross must be 0", lambda n: not n["is_cross"], _950),
    ],
    "NPURotatedIou": [_at_most("the number of query boxes", 1, 1, 1600)],
    "NPUYoloBoxesEncode": [_dtype("anchors", 0, *_HALF_OR_SINGLE), _at_most("the number of anchors", 0, 0, 20480)],
    "NPUNmsWithMask": [_at_most("the number of boxes", 0, 0, 39936)],
    "NPUBatchNms": [_dtype("boxes", 0, "float16")],
}
