"""Activations and softmax."""

from typing import Any

from nputwin.npu.forwarding import forward

__all__ = [
    "npu_clipped_swiglu",
    "npu_dropout_with_add_softmax",
    "npu_fast_gelu",
    "npu_geglu",
    "npu_gelu",
    "npu_masked_softmax_with_rel_pos_bias",
    "npu_mish",
    "npu_rotary_mul",
    "npu_scaled_masked_softmax",
    "npu_softmax_cross_entropy_with_logits",
    "npu_swiglu",
    "npu_top_k_top_p",
]


def npu_scaled_masked_softmax(x: Any, mask: Any, scale: float = 1.0, fixed_triu_mask: bool = False) -> Any:
    """Softmax along the last axis of `x * scale`, with -10000 in place of each score where `mask` is true."""
    fixed_triu_mask = bool(fixed_triu_mask)
    return forward(npu_scaled_masked_softmax, "NPUScaledMaskedSoftmax", locals())


def npu_masked_softmax_with_rel_pos_bias(
    x: Any, atten_mask: Any, relative_pos_bias: Any, scale_value: float = 1.0, inner_precision_mode: int = 0
) -> Any:
    """`softmax(scale_value * x + atten_mask + relative_pos_bias)`, by window and by head."""
    return forward(npu_masked_softmax_with_rel_pos_bias, "NPUMaskedSoftmaxWithRelPosBias", locals())


def npu_dropout_with_add_softmax(self: Any, x1: Any, alpha: float, prob: float, dim: int) -> tuple[Any, ...]:
    """A mask of ones, then `softmax(x1 + alpha * self)` twice: nothing is dropped, as in inference."""
    return forward(npu_dropout_with_add_softmax, "NPUDropoutWithAddSoftmax", locals(), self="x")


def npu_softmax_cross_entropy_with_logits(self: Any, labels: Any) -> Any:
    """`-sum(labels * log_softmax(self))` for each row."""
    return forward(npu_softmax_cross_entropy_with_logits, "NPUSoftmaxCrossEntropyWithLogits", locals(), self="x")


def npu_fast_gelu(self: Any) -> Any:
    """`self / (1 + exp(-1.702 * self))`."""
    return forward(npu_fast_gelu, "NPUFastGelu", locals(), self="x")


def npu_gelu(self: Any, *, approximate: str = "none") -> Any:
    """GELU by the error function, or by "tanh"."""
    return forward(npu_gelu, "NPUGeluV2", locals(), self="x")


def npu_mish(self: Any) -> Any:
    """`self * tanh(softplus(self))`."""
    return forward(npu_mish, "NPUMish", locals(), self="x")


def npu_geglu(self: Any, dim: int = -1, approximate: int = 1, activate_left: bool = False) -> tuple[Any, ...]:
    """One half of `dim` times the GELU of the other, and that GELU."""
    return forward(npu_geglu, "NPUGeGlu", locals(), self="x")


def npu_swiglu(self: Any, dim: int = -1) -> Any:
    """The SiLU of the first half of `dim`, times the second half."""
    return forward(npu_swiglu, "SwiGlu", locals(), self="x")


def npu_rotary_mul(self: Any, r1: Any, r2: Any, rotary_mode: str = "half", rotate: Any = None) -> Any:
    """`self * r1 + turned * r2`, where r1 holds the cosines and r2 the sines."""
    return forward(npu_rotary_mul, "NPURotaryMul", locals(), self="x")


def npu_clipped_swiglu(
    x: Any,
    *,
    group_index: Any = None,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Any:
    """`a * sigmoid(alpha * a) * (b + bias)`, with a at most `limit` and b within it."""
    return forward(npu_clipped_swiglu, "ClippedSwiglu", locals())


def npu_top_k_top_p(logits: Any, p: Any = None, k: Any = None) -> Any:
    """The logits, with minus infinity for those that top-k and then top-p sampling leave out."""
    return forward(npu_top_k_top_p, "ApplyTopKTopP", locals())
