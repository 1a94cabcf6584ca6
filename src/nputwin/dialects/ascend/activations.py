"""Softmax, GELU and rotary position embedding."""

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.ops import functions as fn
from nputwin.ops import neural
from nputwin.ops.checks import may_broadcast_to, may_end_with, require, require_choice, require_dtype
from nputwin.ops.tensor import Tensor, round_to, widen

_HIDDEN_SCORE = -10000.0


@dialect.operator("NPUScaledMaskedSoftmax", lenient=True)
def scaled_masked_softmax(x: Tensor, mask: Tensor, *, scale: float = 1.0, fixed_triu_mask: int = 0) -> Tensor:
    """Softmax along the last axis of `x * scale`, with -10000 in place of each score that the mask hides.

    A `fixed_triu_mask` of 1 hides the scores above the diagonal instead.
    """
    require_dtype(FLOATS, x=x)
    require_dtype([dtypes.bool_], mask=mask)
    if fixed_triu_mask == 1:
        require(x.rank >= 2, "with fixed_triu_mask, x must have at least two axes", x=x)
        mask = fn.arange(x.shape[-1]) > fn.arange(x.shape[-2])[:, None]
    require(x.rank >= 1, "x must have at least one axis", x=x)
    require(may_broadcast_to(mask.shape, x.shape), "mask must broadcast to x's shape", x=x, mask=mask)
    scores = fn.where(mask.broadcast_to(x.shape), _HIDDEN_SCORE, widen(x) * scale)
    return round_to(neural.softmax(scores, -1), x.dtype)


@dialect.operator("NPUFastGelu")
def fast_gelu(x: Tensor) -> Tensor:
    """`x / (1 + exp(-1.702 x))`."""
    require_dtype(FLOATS, x=x)
    return round_to(neural.silu(widen(x), 1.702), x.dtype)


@dialect.operator("NPURotaryMul")
def rotary_mul(x: Tensor, r1: Tensor, r2: Tensor, *, rotary_mode: str = "half") -> Tensor:
    """`x * r1 + rotate(x) * r2`, pairing the two halves of the last axis, or its neighbours for "interleave"."""
    require_dtype(FLOATS, x=x, r1=r1, r2=r2)
    require_choice(("half", "interleave"), rotary_mode=rotary_mode)
    require(x.rank >= 1 and may_equal(x.shape[-1] % 2, 0), "x's last extent must be even", x=x)
    for name, factor in (("r1", r1), ("r2", r2)):
        fits = may_end_with(factor.shape, x.shape[-1:]) and may_broadcast_to(factor.shape, x.shape)
        require(fits, f"{name} must broadcast to x's shape and span its last axis", x=x, **{name: factor})
    return round_to(neural.rotate_pairs(widen(x), widen(r1), widen(r2), rotary_mode == "interleave"), x.dtype)
