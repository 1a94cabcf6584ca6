"""Quantisers. int4 is packed eight to an int32 and FP4 two to a uint8, the first in the lowest bits."""

from typing import Any

from nputwin.formats.dtypes import Array
from nputwin.npu.calling import decoded, like
from nputwin.npu.forwarding import forward, forward_arrays, pack_fp4, type_code
from nputwin.npu.kinds import TypeCode

__all__ = [
    "npu_add_rms_norm_dynamic_mx_quant",
    "npu_anti_quant",
    "npu_convert_weight_to_int4pack",
    "npu_dequant_swiglu_quant",
    "npu_dynamic_block_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_group_quant",
    "npu_kronecker_quant",
    "npu_quantize",
    "npu_rms_norm_dynamic_mx_quant",
    "npu_swiglu_quant",
    "npu_trans_quant_param",
]


_ROUND_MODES = dict(enumerate(("rint", "round", "floor", "ceil", "trunc")))
_QUANT_MODES = {0: "static", 1: "dynamic"}
_FP8_TYPES = ("float8_e5m2", "float8_e4m3fn")
_MX_TYPES = ("float4_e2m1fn", "float4_e1m2", *_FP8_TYPES)
_FP4_CODES = (40, 41)


def npu_dynamic_quant(
    input: Any,
    *,
    smooth_scales: Any = None,
    group_index: Any = None,
    dst_type: TypeCode = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Any, ...]:
    """Each row as int8, int4 or FP8, and its float32 scale."""
    dst_type = type_code("dst_type", dst_type, "int8", "int4", *_FP8_TYPES)
    return forward(npu_dynamic_quant, "NPUDynamicQuant", locals(), input="x")


def npu_dynamic_quant_asymmetric(
    input: Any,
    *,
    smooth_scales: Any = None,
    group_index: Any = None,
    dst_type: TypeCode = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[Any, ...]:
    """Each row as int8 or int4, and its float32 scale and offset."""
    dst_type = type_code("dst_type", dst_type, "int8", "int4")
    return forward(npu_dynamic_quant_asymmetric, "NPUDynamicQuantV2", locals(), input="x")


def npu_quantize(
    self: Any, scales: Any, zero_points: Any, dtype: TypeCode, axis: int = 1, div_mode: bool = True
) -> Any:
    """`self / scales + zero_points`, rounded. Without `div_mode` it multiplies."""
    dtype = type_code("dtype", dtype, "int8", "uint8", "int32", "int4")
    return forward(npu_quantize, "NPUQuantize", locals(), self="x")


def npu_anti_quant(
    x: Any, scale: Any, *, offset: Any = None, dst_dtype: TypeCode = None, src_dtype: TypeCode = None
) -> Any:
    """`(x + offset) * scale` along the last axis."""
    dst_dtype = type_code("dst_dtype", dst_dtype, "float16", "bfloat16")
    src_dtype = None if src_dtype is None else type_code("src_dtype", src_dtype, "int8", "int4")
    return forward(npu_anti_quant, "NPUAntiQuant", locals())


def npu_group_quant(x: Any, scale: Any, group_index: Any, *, offset: Any = None, dst_dtype: TypeCode = None) -> Any:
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
    dst_type: TypeCode = 296,
    block_size: int = 32,
    scale_alg: int | None = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[Any, ...]:
    """FP4 or FP8 elements, and the E8M0 scale of each block as uint8."""
    dst_type = type_code("dst_type", dst_type, *_MX_TYPES)
    return as_bytes(input, forward_arrays(npu_dynamic_mx_quant, "DynamicMxQuant", locals(), input="x"), dst_type)


def npu_swiglu_quant(
    x: Any,
    *,
    smooth_scales: Any = None,
    offsets: Any = None,
    group_index: Any = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    group_list_type: int = 0,
    dst_type: TypeCode = None,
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
    dst_type: TypeCode = None,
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


def as_bytes(given: Any, arrays: list[Array], code: int) -> tuple[Any, ...]:
    """With FP4 packed, and E8M0 as uint8. `code` is the first array's type."""
    plain = (x.view("uint8") if x.dtype.name == "float8_e8m0fnu" else x for x in arrays[1:])
    return tuple(like(given, x) for x in (pack_fp4(arrays[0]) if code in _FP4_CODES else arrays[0], *plain))


def npu_rms_norm_dynamic_mx_quant(
    x: Any,
    gamma: Any,
    *,
    beta: Any = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
) -> tuple[Any, ...]:
    """`npu_dynamic_mx_quant` of `npu_rms_norm`: `(y, mxscale, rstd)`."""
    dst_type = type_code("dst_type", dst_type, *_MX_TYPES)
    return as_bytes(x, forward_arrays(npu_rms_norm_dynamic_mx_quant, "RmsNormDynamicMxQuant", locals(), 3), dst_type)


def npu_add_rms_norm_dynamic_mx_quant(
    x1: Any,
    x2: Any,
    gamma: Any,
    *,
    beta: Any = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
) -> tuple[Any, ...]:
    """The same of `x = x1 + x2`: `(y, x, mxscale, rstd)`."""
    dst_type = type_code("dst_type", dst_type, *_MX_TYPES)
    y, scales, rstd, x = forward_arrays(npu_add_rms_norm_dynamic_mx_quant, "RmsNormDynamicMxQuant", locals(), x1="x")
    return as_bytes(x1, [y, x, scales, rstd], dst_type)


def npu_dynamic_block_quant(
    x: Any,
    *,
    min_scale: float = 0.0,
    round_mode: str = "rint",
    dst_type: TypeCode = 1,
    row_block_size: int = 1,
    col_block_size: int = 128,
    dst_type_max: float = 0.0,
) -> tuple[Any, Any]:
    """Each block of rows and columns as int8 or FP8, and its float32 scale."""
    dst_type = type_code("dst_type", dst_type, "int8", *_FP8_TYPES)
    return forward(npu_dynamic_block_quant, "DynamicBlockQuant", locals())


def npu_kronecker_quant(
    x: Any,
    kronecker_p1: Any,
    kronecker_p2: Any,
    clip_ratio: float | None = None,
    dst_dtype: TypeCode = None,
    dst_type_max: float | None = 0.0,
) -> tuple[Any, ...]:
    """`p1 @ x[k] @ p2` for each token k, as int4 or as MXFP4, and its scales."""
    dst_dtype = type_code("dst_dtype", dst_dtype, "int32", "int4", "float4_e2m1fn")
    return as_bytes(x, forward_arrays(npu_kronecker_quant, "FlatQuant", locals()), dst_dtype)


def npu_convert_weight_to_int4pack(weight: Any, inner_k_tiles: int = 0) -> Any:
    """Each eight int32 of the last axis, which are from -8 to 7, packed into one."""
    return forward(npu_convert_weight_to_int4pack, "ConvertWeightToINT4Pack", locals(), inner_k_tiles=None)
