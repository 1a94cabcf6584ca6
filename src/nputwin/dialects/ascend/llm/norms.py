"""Normalisation, alone and fused with a residual sum and with quantisation."""

from collections.abc import Sequence

from nputwin.dialects.ascend.common import (
    FLOATS,
    INDICES,
    as_float,
    dialect,
    plus,
    require_absent,
    require_rank,
    require_shape,
)
from nputwin.dialects.ascend.quant.parameters import integer_type, quantise, quantise_rows
from nputwin.dialects.ascend.quant.quantisers import dynamic_mx_quant
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_end_with, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import activations, norms


def _covered_axes(x: Tensor, gamma: Tensor, beta: Tensor | None) -> range:
    require_dtype(FLOATS, x=x, gamma=gamma, beta=beta)
    fits = gamma.rank >= 1 and may_end_with(x.shape, gamma.shape)
    require(fits, "gamma's shape must equal the last dimensions of x", x=x, gamma=gamma)
    require_shape(gamma.shape, "gamma's shape", beta=beta)
    return range(-gamma.rank, 0)


def _rms_norm(x: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float) -> tuple[Tensor, Tensor]:
    """The result before it is rounded, and rstd."""
    axes, wide = _covered_axes(x, gamma, beta), widen(x)
    rstd = norms.reciprocal_rms(wide, axes, epsilon)
    return plus(wide * rstd * widen(gamma), beta), cast(rstd, dtypes.float32)


def _residual(x1: Tensor, x2: Tensor) -> Tensor:
    require_dtype(FLOATS, x1=x1)
    require_dtype([x1.dtype], x2=x2)
    require_shape(x1.shape, "x1's shape", x2=x2)
    return round_to(widen(x1) + widen(x2), x1.dtype)


@dialect.operator("NPURmsNorm", outputs=("y", "rstd", "sum"))
def rms_norm(x: Tensor, gamma: Tensor, third: Tensor | None = None, *, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    """Scale x by gamma and by the reciprocal root mean square of the trailing axes that gamma covers.

    With three inputs it is `NPUAddRmsNorm`, as the exporter writes that operator; only then is there a third output.

    Source: hicann/ops-nn: norm/rms_norm/tests/assets/golden.py
    """
    if third is not None:
        return add_rms_norm(x, gamma, third, epsilon=epsilon)
    y, rstd = _rms_norm(x, gamma, None, epsilon)
    return round_to(y, x.dtype), rstd


@dialect.operator("NPUAddRmsNorm", "AddRmsNorm", outputs=("y", "rstd", "x"))
def add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, *, epsilon: float = 1e-6) -> tuple[Tensor, ...]:
    """`NPURmsNorm` of `x = x1 + x2`, which is first rounded to the inputs' type.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_add_rms_norm.py
    """
    x = _residual(x1, x2)
    return *rms_norm(x, gamma, epsilon=epsilon), x


@dialect.operator("AddRmsNormQuant", "NPUAddRmsNormQuant", outputs=("y1", "y2", "x"))
def add_rms_norm_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    scales1: Tensor,
    scales2: Tensor | None = None,
    zero_points1: Tensor | None = None,
    zero_points2: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-6,
    div_mode: bool = True,
    dst_type: int = 2,
) -> tuple[Tensor, Tensor, Tensor]:
    """`NPUAddRmsNorm` plus beta, then twice to int8: `y / scales + zero_points`, multiplying without `div_mode`.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_add_rms_norm_quant.md
    Inferred: without `scales2`, y2 is zeros. The sum is rounded before it is normalised, as in `NPUAddRmsNorm`.
    Refused: an `axis` other than -1, and a `dst_type` other than int8.
    """
    require_choice((-1,), axis=axis)
    require_choice((2,), dst_type=dst_type)
    require_dtype(FLOATS, scales1=scales1, scales2=scales2)
    zero_points = {"zero_points1": zero_points1, "zero_points2": zero_points2}
    require_dtype((dtypes.int32, *FLOATS), **zero_points)
    require_shape(gamma.shape, "gamma's shape", scales1=scales1, scales2=scales2, **zero_points)
    x = _residual(x1, x2)
    y, _ = _rms_norm(x, gamma, beta, epsilon)

    def codes(scales: Tensor, shift: Tensor | None) -> Tensor:
        return quantise(plus(y / widen(scales) if div_mode else y * widen(scales), shift), dtypes.int8, "rint")

    if scales2 is None:
        require_absent("needs scales2", zero_points2=zero_points2)
    y2 = fn.full(x.shape, 0, dtypes.int8) if scales2 is None else codes(scales2, zero_points2)
    return codes(scales1, zero_points1), y2, x


@dialect.operator("AddRmsNormDynamicQuant", "NPUAddRmsNormDynamicQuant", outputs=("y1", "y2", "x", "scale1", "scale2"))
def add_rms_norm_dynamic_quant(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    smooth_scale1: Tensor | None = None,
    smooth_scale2: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    epsilon: float = 1e-6,
    output_mask: Sequence[int] = (),
    dst_type: int = 2,
) -> tuple[Tensor, ...]:
    """`NPUAddRmsNorm` plus beta, then `NPUDynamicQuant` with each smoothing factor.

    `output_mask` picks the pairs of codes and scales. Without it, the second pair needs both factors. A pair that is
    not computed is two scalars, as in torch_npu.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_add_rms_norm_dynamic_quant.md
    Inferred: those scalars are 0. The sum is rounded before it is normalised.
    """
    factors = {"smooth_scale1": smooth_scale1, "smooth_scale2": smooth_scale2}
    require_dtype(FLOATS, **factors)
    require_rank(1, "[H]", gamma=gamma)
    require_shape(gamma.shape, "gamma's shape", **factors)
    wanted = output_mask or (True, smooth_scale1 is not None and smooth_scale2 is not None)
    require(len(wanted) == 2 and any(wanted), "output_mask must be two flags, not both false", output_mask=output_mask)
    x, dtype = _residual(x1, x2), integer_type(dst_type)
    y, _ = _rms_norm(x, gamma, beta, epsilon)
    pairs = []
    for is_wanted, (name, factor) in zip(wanted, factors.items(), strict=True):
        pair = quantise_rows(y if factor is None else y * widen(factor), dtype)
        if not is_wanted:
            require_absent("is given, but its outputs are not computed", **{name: factor})
        pairs.append([part if is_wanted else fn.full((), 0, part.dtype) for part in pair])
    (y1, scale1), (y2, scale2) = pairs
    return y1, y2, x, scale1, scale2


@dialect.operator("NPUDeepNorm", outputs=("mean", "rstd", "y"))
def deep_norm(
    x: Tensor, gx: Tensor, beta: Tensor, gamma: Tensor, *, alpha: float = 0.3, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    """Layer normalisation of `alpha * x + gx` over the axes that gamma covers. mean and rstd are float32.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_deep_norm.py
    """
    axes = _covered_axes(x, gamma, beta)
    require_dtype(FLOATS, gx=gx)
    require_shape(x.shape, "x's shape", gx=gx)
    y, mean, rstd = norms.standardise(widen(x) * alpha + widen(gx), axes, epsilon)
    return cast(mean, dtypes.float32), cast(rstd, dtypes.float32), round_to(plus(y * widen(gamma), beta), x.dtype)


@dialect.operator("NPUGroupNormSilu", outputs=("y", "mean", "rstd"))
def group_norm_silu(
    x: Tensor, gamma: Tensor | None = None, beta: Tensor | None = None, *, group: int, eps: float = 1e-5
) -> tuple[Tensor, ...]:
    """The SiLU of group normalisation, with channels on axis 1. mean and rstd are `[N, group]`, in x's type.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_group_norm_silu.md
    """
    require_dtype(FLOATS, x=x, gamma=gamma, beta=beta)
    fits = x.rank >= 2 and group >= 1 and may_equal(x.shape[1] % group, 0)
    require(fits, "x must be [N, C, ...], and group must divide C", x=x, group=group)
    batch, channels, *others = x.shape
    require_shape([channels], "the shape [C]", gamma=gamma, beta=beta)
    grouped = widen(x).reshape(batch, group, channels // group, product(others))
    y, mean, rstd = norms.standardise(grouped, (2, 3), eps)
    gamma, beta = (None if part is None else part.reshape(group, channels // group, 1) for part in (gamma, beta))
    y = activations.silu(plus(y if gamma is None else y * widen(gamma), beta))
    return tuple(
        round_to(part, x.dtype) for part in (y.reshape(*x.shape), *(fn.squeeze(s, 2, 3) for s in (mean, rstd)))
    )


@dialect.operator("NPUNormalizeBatch")
def normalize_batch(x: Tensor, seq_len: Tensor, *, normalize_type: int = 0) -> Tensor:
    """`(x - mean) / (std + 1e-5)` for x `[N, C, L]`, with the unbiased statistics of the first `seq_len[n]` steps.

    They are taken for each channel if `normalize_type` is 0, and over all channels if it is 1.

    Source: Ascend/op-plugin: test/test_base_ops/test_normalize_batch.py
    """
    require_dtype(FLOATS, x=x)
    require_dtype(INDICES, seq_len=seq_len)
    require_choice((0, 1), normalize_type=normalize_type)
    require_rank(3, "[N, C, L]", x=x)
    require_shape(x.shape[:1], "the shape [N]", seq_len=seq_len)
    lengths = cast(seq_len, dtypes.int64)[:, None, None]
    lengths = fn.checked(lengths, (lengths >= 1) & (lengths <= x.shape[2]), "seq_len must be from 1 to x's last extent")
    axes, count = ((1, 2), as_float(lengths * x.shape[1])) if normalize_type else ((2,), as_float(lengths))
    counted, wide = fn.arange(x.shape[2]) < lengths, widen(x)
    centred = wide - fn.reduce_sum(fn.where(counted, wide, 0), axes, keepdims=True) / count
    variance = fn.reduce_sum(fn.where(counted, centred * centred, 0), axes, keepdims=True) / (count - 1)
    return round_to(centred / (fn.sqrt(variance) + 1e-5), x.dtype)


@dialect.operator("RmsNormDynamicMxQuant", outputs=("y", "mxscale", "rstd", "x"))
def rms_norm_dynamic_mx_quant(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    x2: Tensor | None = None,
    *,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: int = 40,
) -> tuple[Tensor, ...]:
    """`DynamicMxQuant` of `NPURmsNorm` plus beta, rounded to x's type. With `x2`, x is first replaced by their sum.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_add_rms_norm_dynamic_mx_quant.py
    Inferred: the rounding between the two steps.
    """
    x = x if x2 is None else _residual(x, x2)
    y, rstd = _rms_norm(x, gamma, beta, epsilon)
    return (
        *dynamic_mx_quant(round_to(y, x.dtype), round_mode=round_mode, dst_type=dst_type, scale_alg=scale_alg),
        rstd,
        x,
    )
