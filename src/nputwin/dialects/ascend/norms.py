"""Normalisation."""

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.formats import dtypes
from nputwin.ops import neural
from nputwin.ops.checks import may_end_with, require, require_dtype
from nputwin.ops.tensor import Tensor, cast, round_to, widen


@dialect.operator("NPURmsNorm", outputs=("y", "rstd"))
def rms_norm(x: Tensor, gamma: Tensor, *, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Scale x by gamma and by the reciprocal root mean square of the trailing axes that gamma covers."""
    require_dtype(FLOATS, x=x, gamma=gamma)
    fits = gamma.rank >= 1 and may_end_with(x.shape, gamma.shape)
    require(fits, "gamma's shape must equal the last dimensions of x", x=x, gamma=gamma)
    wide = widen(x)
    rstd = neural.reciprocal_rms(wide, range(-gamma.rank, 0), epsilon)
    return round_to(wide * rstd * widen(gamma), x.dtype), cast(rstd, dtypes.float32)
