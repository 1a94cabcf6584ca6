"""Activations, gated units and rotary position embedding."""

from nputwin.dialects.ascend.common import FLOATS, INDICES, dialect, require_shape
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_broadcast_to, may_end_with, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import activations, rotary

FAST_GELU_SLOPE = 1.702


def gate_halves(x: Tensor, dim: int, activate_left: bool) -> tuple[Tensor, Tensor]:
    """The half of an axis that a gated unit activates, then the other."""
    axis = checked_axis(dim, x.rank, "dim", x=x)
    require(may_equal(x.shape[axis] % 2, 0), "the extent that is halved must be even", x=x, dim=dim)
    half = x.shape[axis] // 2
    left, right = (fn.narrow(x, axis, start, half) for start in (0, half))
    return (left, right) if activate_left else (right, left)


@dialect.operator("NPUFastGelu")
def fast_gelu(x: Tensor) -> Tensor:
    """`x / (1 + exp(-1.702 x))`.

    Source: hicann/ops-nn: activation/fast_gelu/README.md
    """
    require_dtype(FLOATS, x=x)
    return round_to(activations.silu(widen(x), FAST_GELU_SLOPE), x.dtype)


@dialect.operator("NPUGeluV2")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """GELU by the error function, or by tanh if `approximate` is "tanh".

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_gelu.md
    """
    require_dtype(FLOATS, x=x)
    require_choice(("none", "tanh"), approximate=approximate)
    return round_to(activations.gelu(widen(x), approximate == "tanh"), x.dtype)


@dialect.operator("NPUMish")
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`.

    Source: Ascend/pytorch: test/custom_ops/test_npu_mish.py
    """
    require_dtype(FLOATS, x=x)
    wide = widen(x)
    return round_to(wide * fn.tanh(activations.log1p(fn.exp(wide))), x.dtype)


@dialect.operator("NPUGeGlu", "NPUGeglu", outputs=("y", "gelu"))
def geglu(x: Tensor, *, dim: int = -1, approximate: int = 1, activate_left: bool = False) -> tuple[Tensor, Tensor]:
    """The first half of `dim` times the GELU of the second, or the reverse if `activate_left`; then that GELU.

    `approximate` is 0 for the error function and 1 for tanh.

    Source: hicann/ops-nn: activation/ge_glu_v2/README.md
    """
    require_dtype(FLOATS, x=x)
    require_choice((0, 1), approximate=approximate)
    gate, other = map(widen, gate_halves(x, dim, activate_left))
    activated = activations.gelu(gate, approximate == 1)
    return round_to(activated * other, x.dtype), round_to(activated, x.dtype)


@dialect.operator("SwiGlu", "NPUSwiGlu")
def swiglu(x: Tensor, *, dim: int = -1) -> Tensor:
    """The SiLU of the first half of `dim`, times the second half.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_swi_glu.py
    """
    require_dtype(FLOATS, x=x)
    gate, other = map(widen, gate_halves(x, dim, activate_left=True))
    return round_to(activations.silu(gate) * other, x.dtype)


@dialect.operator("NPURotaryMul")
def rotary_mul(x: Tensor, r1: Tensor, r2: Tensor, rotate: Tensor | None = None, *, rotary_mode: str = "half") -> Tensor:
    """`x * r1 + turned * r2`, turning pairs from the two halves of the last axis, or its neighbours for "interleave".

    With the matrix `rotate`, which the exporter never writes, `turned` is `x @ rotate`.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_rotary_mul.md
    """
    require_dtype(FLOATS, x=x, r1=r1, r2=r2, rotate=rotate)
    require_choice(("half", "interleave"), rotary_mode=rotary_mode)
    require(x.rank >= 1 and may_equal(x.shape[-1] % 2, 0), "x's last extent must be even", x=x)
    for name, factor in (("r1", r1), ("r2", r2)):
        fits = may_end_with(factor.shape, x.shape[-1:]) and may_broadcast_to(factor.shape, x.shape)
        require(fits, f"{name} must broadcast to x's shape and span its last axis", x=x, **{name: factor})
    if rotate is None:
        return round_to(rotary.rotate_pairs(widen(x), widen(r1), widen(r2), rotary_mode == "interleave"), x.dtype)
    require_shape(x.shape[-1:] * 2, "the shape [D, D], for x's last extent D", rotate=rotate)
    return round_to(widen(x) * widen(r1) + fn.matmul(widen(x), rotate) * widen(r2), x.dtype)


@dialect.operator("ClippedSwiglu")
def clipped_swiglu(
    x: Tensor,
    group_index: Tensor | None = None,
    *,
    dim: int = -1,
    alpha: float = 1.702,
    limit: float = 7.0,
    bias: float = 1.0,
    interleaved: bool = True,
) -> Tensor:
    """`a * sigmoid(alpha * a) * (b + bias)`, with a at most `limit` and b within it.

    With the axes from `dim` on as one, a and b are its even and odd elements, or its halves. Rows past the sum of
    `group_index` are zeros.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_clipped_swiglu.py
    """
    require_dtype(FLOATS, x=x)
    require_dtype(INDICES, group_index=group_index)
    halved, axis = gate_halves(x, dim, True)[0].shape, checked_axis(dim, x.rank, "dim", x=x)
    rows = widen(x).reshape(product(x.shape[:axis]), product(x.shape[axis:]))
    pairs = rows.reshape(rows.shape[0], rows.shape[1] // 2, 2)
    a, b = (pairs[..., 0], pairs[..., 1]) if interleaved else gate_halves(rows, 1, True)
    y = activations.silu(fn.minimum(a, limit), alpha) * (fn.clip(b, -limit, limit) + bias)
    if group_index is not None:
        y = fn.where(fn.arange(rows.shape[0])[:, None] < fn.reduce_sum(cast(group_index, dtypes.int64)), y, 0)
    return round_to(y, x.dtype).reshape(*halved)
