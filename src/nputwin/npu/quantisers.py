"""Quantisers. int4 is packed eight to an int32 and FP4 two to a uint8, the first in the lowest bits."""

from typing import Any

from nputwin.npu.calling import decoded, like
from nputwin.npu.forwarding import forward, forward_arrays, pack_fp4, type_code

__all__ = [
    "npu_anti_quant",
    "npu_dequant_swiglu_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_group_quant",
    "npu_quantize",
    "npu_swiglu_quant",
    "npu_trans_quant_param",
]


_ROUND_MODES = dict(enumerate(("rint", "round", "floor", "ceil", "trunc")))
_QUANT_MODES = {0: "static", 1: "dynamic"}
_MX_TYPES = ("float4_e2m1fn", "float4_e1m2", "float8_e5m2", "float8_e4m3fn")
_FP4_CODES = (40, 41)


def npu_dynamic_quant(
    input: Any,
    *,
    smooth_scales: Any = None,
    group_index: Any = None,
    dst_type: Any = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Any, ...]:
    """Each row as int8 or int4, and its float32 scale."""
    dst_type = type_code("dst_type", dst_type, "int8", "int4")
    return forward(npu_dynamic_quant, "NPUDynamicQuant", locals(), input="x")


def npu_dynamic_quant_asymmetric(
    input: Any,
    *,
    smooth_scales: Any = None,
    group_index: Any = None,
    dst_type: Any = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Any, ...]:
    """Each row as int8 or int4, and its float32 scale and offset."""
    dst_type = type_code("dst_type", dst_type, "int8", "int4")
    return forward(npu_dynamic_quant_asymmetric, "NPUDynamicQuantV2", locals(), input="x")


def npu_quantize(self: Any, scales: Any, zero_points: Any, dtype: Any, axis: int = 1, div_mode: bool = True) -> Any:
    """`self / scales + zero_points`, rounded. Without `div_mode` it multiplies."""
    dtype = type_code("dtype", dtype, "int8", "uint8", "int32", "int4")
    return forward(npu_quantize, "NPUQuantize", locals(), self="x")


def npu_anti_quant(x: Any, scale: Any, *, offset: Any = None, dst_dtype: Any = None, src_dtype: Any = None) -> Any:
    """`(x + offset) * scale` along the last axis."""
    dst_dtype = type_code("dst_dtype", dst_dtype, "float16", "bfloat16")
    src_dtype = None if src_dtype is None else type_code("src_dtype", src_dtype, "int8", "int4")
    return forward(npu_anti_quant, "NPUAntiQuant", locals())


def npu_group_quant(x: Any, scale: Any, group_index: Any, *, offset: Any = None, dst_dtype: Any = None) -> Any:
    """`x * scale[group] + offset`, rounded, for groups of rows that end at `group_index`."""
    dst_dtype = type_code("dst_dtype", dst_dtype, "int8", "int4")
    return forward(npu_group_quant, "NPUGroupQuant", locals(), dst_dtype="dst_type")


def npu_trans_quant_param(scale: Any, offset: Any = None, round_mode: int | None = 0) -> Any:
    """Scales and offsets packed in int64, for the quantised products."""
    return forward(npu_trans_quant_param, "TransQuantParam", locals())


def npu_dynamic_mx_quant(
    input: Any,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: Any = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Any, ...]:
    """FP4 or FP8 elements, and the E8M0 scale of each block as uint8."""
    dst_type = type_code("dst_type", dst_type, *_MX_TYPES)
    y, scales = forward_arrays(npu_dynamic_mx_quant, "DynamicMxQuant", locals(), input="x")
    return like(input, pack_fp4(y) if dst_type in _FP4_CODES else y), like(input, scales.view("uint8"))


def npu_swiglu_quant(
    x: Any,
    *,
    smooth_scales: Any = None,
    offsets: Any = None,
    group_index: Any = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: Any = None,
) -> tuple[Any, ...]:
    """SwiGLU, quantised, and the factor that each row was multiplied by. int4 is packed two to an int8."""
    quant_mode = decoded("quant_mode", quant_mode, _QUANT_MODES)
    dst_type = type_code("dst_type", dst_type, "int8", "int4")
    return forward(npu_swiglu_quant, "SwiGluQuant", locals())


def npu_dequant_swiglu_quant(
    x: Any,
    *,
    weight_scale: Any = None,
    activation_scale: Any = None,
    bias: Any = None,
    quant_scale: Any = None,
    quant_offset: Any = None,
    group_index: Any = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: Any = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Any, ...]:
    """Dequantise x, apply SwiGLU and quantise. Returns y and the float32 scale of each row."""
    quant_mode = decoded("quant_mode", quant_mode, _QUANT_MODES)
    dst_type = type_code("dst_type", dst_type, "int8", "hifloat8", *_MX_TYPES)
    round_mode = None if round_mode is None else decoded("round_mode", round_mode, _ROUND_MODES)
    y, scale = forward_arrays(npu_dequant_swiglu_quant, "DequantSwigluQuant", locals())
    return like(x, pack_fp4(y) if dst_type in _FP4_CODES else y), like(x, scale)
