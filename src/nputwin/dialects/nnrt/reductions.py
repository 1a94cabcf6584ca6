"""Reductions."""

from nputwin.dialects.nnrt.operations import Parameter, operation
from nputwin.formats import dtypes
from nputwin.ops import functions as fn
from nputwin.ops.checks import checked_axis, require
from nputwin.ops.static import ints_of
from nputwin.ops.tensor import Tensor, cast, round_to


@operation(
    "REDUCE_ALL",
    51,
    2,
    Parameter("KEEP_DIMS", 71, dtypes.bool_),
    Parameter("REDUCE_TO_END", 121, dtypes.bool_),
    Parameter("COEFF", 122, dtypes.float32),
)
def reduce_all(
    x: Tensor, axis: Tensor, *, keep_dims: bool = False, reduce_to_end: bool = False, coeff: float = 0.0
) -> Tensor:
    """The logical AND along the axes, in x's type. A `coeff` other than 0 scales a result that is not bool."""
    require(x.rank < 8, "x must have fewer than 8 axes", x=x)
    require(axis.rank <= 1, "axis must be a vector", axis=axis)
    axes = [checked_axis(number, x.rank, x=x) for number in ints_of(axis)]
    if reduce_to_end:
        require(len(axes) == 1, "reduce_to_end takes exactly one axis", axis=axes)
        axes = list(range(axes[0], x.rank))
    y = fn.reduce("and", cast(x, dtypes.bool_), sorted(set(axes)), keep_dims)
    return round_to(y if x.dtype is dtypes.bool_ or coeff == 0 else cast(y, dtypes.float32) * coeff, x.dtype)
