"""The operators of language models."""

from typing import Any

import numpy as np

from nputwin.npu.calling import call, decoded, integer, like, real

__all__ = ["npu_dequant_swiglu_quant", "npu_fast_gelu", "npu_rms_norm", "npu_rotary_mul", "npu_scaled_masked_softmax"]

_ROUND_MODES = dict(enumerate(("rint", "round", "floor", "ceil", "trunc")))
_QUANT_MODES = {0: "static", 1: "dynamic"}
_DST_TYPES = {
    1: 2, 258: 2, "torch.int8": 2, 290: 34, 23: 35, 291: 35, "torch.float8_e5m2": 35,
    24: 36, 292: 36, "torch.float8_e4m3fn": 36, 296: 40, 297: 41,
}  # fmt: skip
"""CANN's code for each of torch_npu's: PyTorch's own number or dtype, or CANN's plus 256."""


def npu_scaled_masked_softmax(x: Any, mask: Any, scale: float = 1.0, fixed_triu_mask: bool = False) -> Any:
    """Softmax along the last axis of `x * scale`, with -10000 in place of each score where `mask` is true."""
    attributes = {"scale": real("scale", scale), "fixed_triu_mask": int(bool(fixed_triu_mask))}
    (y,) = call("npu_scaled_masked_softmax", "NPUScaledMaskedSoftmax", {"x": x, "mask": mask}, 1, **attributes)
    return like(x, y)


def npu_rms_norm(input: Any, gamma: Any, epsilon: float = 1e-6) -> tuple[Any, Any]:
    """The normalised input, and the float32 reciprocal root mean square."""
    y, rstd = call("npu_rms_norm", "NPURmsNorm", {"input": input, "gamma": gamma}, 2, epsilon=real("epsilon", epsilon))
    return like(input, y), like(input, rstd)


def npu_rotary_mul(input: Any, r1: Any, r2: Any, rotary_mode: str = "half") -> Any:
    """`input * r1 + rotate(input) * r2`, where r1 holds the cosines and r2 the sines."""
    (y,) = call("npu_rotary_mul", "NPURotaryMul", {"input": input, "r1": r1, "r2": r2}, 1, rotary_mode=str(rotary_mode))
    return like(input, y)


def npu_fast_gelu(input: Any) -> Any:
    """`input / (1 + exp(-1.702 * input))`."""
    (y,) = call("npu_fast_gelu", "NPUFastGelu", {"input": input}, 1)
    return like(input, y)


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
) -> tuple[Any, Any]:
    """Dequantise x, apply SwiGLU and quantise. Returns y and the float32 scale of each row.

    FP4 comes back as uint8 with two values in each byte, the first in the low four bits.
    """
    inputs = {
        "x": x, "weight_scale": weight_scale, "activation_scale": activation_scale, "bias": bias,
        "quant_scale": quant_scale, "quant_offset": quant_offset, "group_index": group_index,
    }  # fmt: skip
    code = 2 if dst_type is None else decoded("dst_type", dst_type, _DST_TYPES)
    y, scale = call(
        "npu_dequant_swiglu_quant",
        "DequantSwigluQuant",
        inputs,
        2,
        activate_left=bool(activate_left),
        quant_mode=decoded("quant_mode", quant_mode, _QUANT_MODES),
        dst_type=code,
        round_mode=None if round_mode is None else decoded("round_mode", round_mode, _ROUND_MODES),
        activate_dim=-1 if activate_dim is None else integer("activate_dim", activate_dim),
        swiglu_mode=integer("swiglu_mode", swiglu_mode),
        clamp_limit=real("clamp_limit", clamp_limit),
        glu_alpha=real("glu_alpha", glu_alpha),
        glu_bias=real("glu_bias", glu_bias),
    )
    if code in (40, 41):
        codes = y.view(np.uint8)
        y = codes[..., ::2] | (codes[..., 1::2] << 4)
    return like(x, y), like(x, scale)
