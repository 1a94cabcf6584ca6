"""Normalisation."""

from collections.abc import Sequence
from typing import Any

from nputwin.npu.forwarding import forward, type_code
from nputwin.npu.kinds import TypeCode

__all__ = [
    "npu_add_rms_norm",
    "npu_add_rms_norm_dynamic_quant",
    "npu_add_rms_norm_quant",
    "npu_deep_norm",
    "npu_group_norm_silu",
    "npu_normalize_batch",
    "npu_rms_norm",
]


def npu_rms_norm(self: Any, gamma: Any, epsilon: float = 1e-6) -> tuple[Any, ...]:
    """The normalised input, and the float32 reciprocal root mean square."""
    return forward(npu_rms_norm, "NPURmsNorm", locals(), 2, self="x")


def npu_add_rms_norm(x1: Any, x2: Any, gamma: Any, epsilon: float = 1e-6) -> tuple[Any, ...]:
    """`npu_rms_norm` of `x1 + x2`, then that sum."""
    return forward(npu_add_rms_norm, "NPUAddRmsNorm", locals())


def npu_add_rms_norm_quant(
    x1: Any,
    x2: Any,
    gamma: Any,
    scales1: Any,
    zero_points1: Any,
    beta: Any = None,
    scales2: Any = None,
    zero_points2: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: TypeCode = None,
) -> tuple[Any, ...]:
    """The normalised `x1 + x2` as int8 under each set of scales, then that sum."""
    dst_type = type_code("dst_type", dst_type, "int8")
    return forward(npu_add_rms_norm_quant, "AddRmsNormQuant", locals())


def npu_add_rms_norm_dynamic_quant(
    x1: Any,
    x2: Any,
    gamma: Any,
    *,
    smooth_scale1: Any = None,
    smooth_scale2: Any = None,
    beta: Any = None,
    epsilon: float = 1e-6,
    output_mask: Sequence[bool] | None = None,
    y_dtype: TypeCode = None,
) -> tuple[Any, ...]:
    """`(y1, y2, x, scale1, scale2)`: the normalised `x = x1 + x2`, quantised by rows after each smoothing factor."""
    y_dtype = type_code("y_dtype", y_dtype, "int8", "int4")
    return forward(npu_add_rms_norm_dynamic_quant, "AddRmsNormDynamicQuant", locals(), y_dtype="dst_type")


def npu_deep_norm(x: Any, gx: Any, beta: Any, gamma: Any, alpha: float = 0.3, epsilon: float = 1e-6) -> tuple[Any, ...]:
    """`(mean, rstd, y)` of the layer normalisation of `alpha * x + gx`."""
    return forward(npu_deep_norm, "NPUDeepNorm", locals())


def npu_group_norm_silu(input: Any, weight: Any, bias: Any, group: int, eps: float = 1e-5) -> tuple[Any, ...]:
    """`(y, mean, rstd)`, where y is the SiLU of group normalisation."""
    return forward(npu_group_norm_silu, "NPUGroupNormSilu", locals(), input="x", weight="gamma", bias="beta")


def npu_normalize_batch(self: Any, seq_len: Any, normalize_type: int = 0) -> Any:
    """Standardise `[N, C, L]` by its first `seq_len` steps, for each channel (0) or over all channels (1)."""
    return forward(npu_normalize_batch, "NPUNormalizeBatch", locals(), self="x")
