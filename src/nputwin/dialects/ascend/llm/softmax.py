"""Softmax with masks, biases and labels."""

from nputwin.dialects.ascend.common import FLOATS, dialect, require_rank, require_shape
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_broadcast_to, require, require_dtype
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import activations

_HIDDEN_SCORE = -10000.0


@dialect.operator("NPUScaledMaskedSoftmax", lenient=True)
def scaled_masked_softmax(x: Tensor, mask: Tensor, *, scale: float = 1.0, fixed_triu_mask: int = 0) -> Tensor:
    """Softmax along the last axis of `x * scale`, with -10000 in place of each score that the mask hides.

    A `fixed_triu_mask` of 1 hides the scores above the diagonal instead. The mask may have any shape that broadcasts
    to x. An attribute of another type or name is ignored with a warning, as CANN's parser ignores it.

    Source: hicann/ops-nn: vfusion/scaled_masked_softmax_v2/op_kernel/scaled_masked_softmax_v2.h
    """
    require_dtype(FLOATS, x=x)
    require_dtype([dtypes.bool_], mask=mask)
    if fixed_triu_mask == 1:
        require(x.rank >= 2, "with fixed_triu_mask, x must have at least two axes", x=x)
        mask = fn.arange(x.shape[-1]) > fn.arange(x.shape[-2])[:, None]
    require(x.rank >= 1, "x must have at least one axis", x=x)
    require(may_broadcast_to(mask.shape, x.shape), "mask must broadcast to x's shape", x=x, mask=mask)
    scores = fn.where(mask.broadcast_to(x.shape), _HIDDEN_SCORE, widen(x) * scale)
    return round_to(activations.softmax(scores, -1), x.dtype)


@dialect.operator("NPUMaskedSoftmaxWithRelPosBias")
def masked_softmax_with_rel_pos_bias(
    x: Tensor,
    atten_mask: Tensor | None = None,
    relative_pos_bias: Tensor | None = None,
    *,
    scale_value: float = 1.0,
    inner_precision_mode: int = 0,
) -> Tensor:
    """`softmax(scale_value * x + atten_mask + relative_pos_bias)` for x `[B * W, N, S1, S2]` or `[B, W, N, S1, S2]`.

    The mask is `[W, S1, S2]` and the bias `[N, S1, S2]`, each also with axes of 1 where x has the others.

    Source: hicann/ops-nn: norm/masked_softmax_with_rel_pos_bias/README.md
    """
    require(relative_pos_bias is not None, "relative_pos_bias is required", x=x)
    assert relative_pos_bias is not None
    require_dtype(FLOATS, x=x, atten_mask=atten_mask, relative_pos_bias=relative_pos_bias)
    require(x.rank in (4, 5), "x must have the shape [B * W, N, S1, S2] or [B, W, N, S1, S2]", x=x)
    heads, *plane = x.shape[-3:]
    shape = (1, 1, heads, *plane)[-min(max(relative_pos_bias.rank, 3), 5) :]
    require_shape(shape, "the shape [N, S1, S2], perhaps after axes of 1", relative_pos_bias=relative_pos_bias)
    scores = widen(x) * scale_value
    if atten_mask is not None:
        rule = "the shape [W, S1, S2], [W, 1, S1, S2] or [1, W, 1, S1, S2]"
        require(3 <= atten_mask.rank <= 5, f"atten_mask must have {rule}", atten_mask=atten_mask)
        count = x.shape[1] if x.rank == 5 else atten_mask.shape[atten_mask.rank == 5]
        shapes = {3: (count, *plane), 4: (count, 1, *plane), 5: (1, count, 1, *plane)}
        require_shape(shapes[atten_mask.rank], rule, atten_mask=atten_mask)
        if x.rank == 4:
            fits = may_be_at_most(1, count) and may_equal(x.shape[0] % count, 0)
            require(fits, "the mask's windows must divide x's first extent", x=x, atten_mask=atten_mask)
            scores = scores.reshape(x.shape[0] // count, count, heads, *plane)
        scores = scores + widen(atten_mask).reshape(count, 1, *plane)
    scores = scores + widen(relative_pos_bias).reshape(heads, *plane)
    return round_to(activations.softmax(scores, -1), x.dtype).reshape(*x.shape)


@dialect.operator("NPUDropoutWithAddSoftmax", outputs=("mask", "softmax", "out"))
def dropout_with_add_softmax(
    x: Tensor, x1: Tensor, *, alpha: float, prob: float = 0.0, dim: int = -1
) -> tuple[Tensor, Tensor, Tensor]:
    """`softmax(x1 + alpha * x)` along `dim`. Nothing is dropped, whatever `prob` is: the mask is ones, as in CANN.

    Source: hicann/ops-nn: common/src/framework/npu_dropout_with_add_softmax_onnx_plugin.cpp
    """
    require_dtype(FLOATS, x=x, x1=x1)
    require_shape(x.shape, "x's shape", x1=x1)
    y = round_to(activations.softmax(widen(x1) + widen(x) * alpha, checked_axis(dim, x.rank, "dim", x=x)), x.dtype)
    return fn.full(x.shape, 1, dtypes.uint8), y, y


@dialect.operator("NPUSoftmaxCrossEntropyWithLogits", outputs=("loss",))
def softmax_cross_entropy_with_logits(x: Tensor, labels: Tensor) -> Tensor:
    """`-sum(labels * log_softmax(x))` for each row of x `[N, C]`. One row of labels may serve them all.

    Source: Ascend/pytorch: test/custom_ops/test_npu_softmax_cross_entropy_with_logits.py
    """
    require_dtype(FLOATS, x=x, labels=labels)
    require_rank(2, "[N, C]", x=x)
    require(may_broadcast_to(labels.shape, x.shape), "labels must broadcast to x's shape", x=x, labels=labels)
    return round_to(-fn.reduce_sum(widen(labels) * activations.log_softmax(widen(x), 1), 1), x.dtype)
